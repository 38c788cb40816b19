"""Several runs in one table and one radar plot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from unbraid.report.seeds import Seeds, over_seeds, seed_groups
from unbraid.report.tables import Table, cell, with_interval
from unbraid.storage.results import Results

MARK = '<meta name="generator" content="unbraid compare">'
OVER_SEEDS = ("diversity", "held_out_gain", "consistency", "discrimination", "ari")


@dataclass(frozen=True)
class Entry:
    run: Results
    metrics: dict[str, Any]  # As `evaluate --json` has them.

    def score(self, policy: dict[str, Any] | None, kind: str | None) -> dict[str, Any]:
        found = policy and kind and (policy if kind == "played" else policy["estimate"])
        return found or {"mean_return": None, "interval": None}

    def quality(self, kind: str | None) -> float | None:
        means = [self.score(each, kind)["mean_return"] for each in self.metrics["styles"]]
        return None if None in means else fmean(means)

    def best(self, kind: str | None) -> str:
        own = self.score(self.metrics["best_policy"], kind)
        return with_interval(own["mean_return"], own["interval"])


@dataclass(frozen=True)
class Comparison:
    entries: Sequence[Entry]

    @property
    def kind(self) -> str | None:
        """How every run's returns are known. A played return never stands beside an estimate."""
        known = (
            kind
            for kind in ("played", "estimated")
            if all(each.quality(kind) is not None for each in self.entries)
        )
        return next(known, None)

    def as_json(self) -> list[dict[str, Any]]:
        across = {
            run: {
                "seeds": [each.manifest.seed for each in group.runs],
                "returns": self.kind,
                "metrics": self._over(group),
                "styles": group.styles(self._return_of),
            }
            for group in self._groups
            for run in group.runs
        }
        return [
            {"run": str(each.run.path), **each.metrics, "across_seeds": across.get(each.run)}
            for each in self.entries
        ]

    def seed_tables(self) -> list[Table]:
        if not self._groups:
            return []
        found = list(map(self._over, self._groups))
        kept = [key for key in found[0] if any(each[key]["mean"] is not None for each in found)]
        rows = [
            [group.name, str(len(group.runs)), *(with_interval(**own[key]) for key in kept)]
            for group, own in zip(self._groups, found, strict=True)
        ]
        header = [
            "runs",
            "seeds",
            *({"held_out_gain": "gain", "ari": "ARI"}.get(k, k) for k in kept),
        ]
        footnote = "Of runs that differ only in their seeds: the mean, and its interval at 95%."
        matched = (group.table(self.kind, self._return_of) for group in self._groups)
        return [Table("Over the seeds", header, rows, footnote), *matched]

    @cached_property
    def _groups(self) -> list[Seeds]:
        return seed_groups([each.run for each in self.entries])

    def _over(self, group: Seeds) -> dict[str, dict[str, Any]]:
        own = [each for each in self.entries if each.run in group.runs]
        columns = {
            "styles": [each.run.styles.count for each in own],
            "best": [e.score(e.metrics["best_policy"], self.kind)["mean_return"] for e in own],
            "quality": [each.quality(self.kind) for each in own],
            **{key: [each.metrics.get(key) for each in own] for key in OVER_SEEDS},
        }
        return {key: over_seeds(values) for key, values in columns.items()}

    def _return_of(self, run: Results, style: int) -> float | None:
        entry = next(each for each in self.entries if each.run is run)
        return entry.score(entry.metrics["styles"][style], self.kind)["mean_return"]

    def table(self) -> Table:
        def metric(key: str) -> Callable[[Entry], str]:
            return lambda each: cell(each.metrics.get(key))

        kind, verdicts = self.kind, {"real": "yes", "not real": "no", "unsure": "unsure", None: "-"}
        columns: dict[str, Callable[[Entry], str]] = {
            "run": lambda each: str(each.run.path),
            "method": lambda each: each.run.manifest.method.name,
            "learner": lambda each: getattr(each.run.manifest.learner, "name", "-"),
            "styles": lambda each: str(each.run.styles.count),
            "real": lambda each: verdicts[each.metrics["verdict_status"]],
            "best": lambda each: each.best(kind),
            "quality": lambda each: cell(each.quality(kind)),
            "diversity": metric("diversity"),
            "gain": metric("held_out_gain"),
            **{key: metric(key) for key in ("consistency", "skill", "transport", "discrimination")},
            "ARI": metric("ari"),
        }
        cells = {title: list(map(of, self.entries)) for title, of in columns.items()}
        kept = {title: own for title, own in cells.items() if set(own) != {"-"}}
        rows = [list(row) for row in zip(*kept.values(), strict=True)]
        return Table("Runs compared", list(kept), rows, self._footnote())

    def _footnote(self) -> str:
        first = self.entries[0].metrics
        returns = {
            "played": f"Returns are of {first['episodes']} episodes in {first['env']}. ",
            "estimated": "Returns are estimated from the logs; --env plays the policies. ",
            None: "Some run has no returns, so none are shown; --env plays the policies. ",
        }[self.kind]
        meanings = "Best is the best policy's, and quality the mean of the styles'. "
        logs = {each.run.manifest.data.fingerprint for each in self.entries}
        return (
            returns
            + meanings * bool(self.kind)
            + "Gain is nats a step over one policy, on unseen episodes."
            + " These runs were fitted to different logs." * (len(logs) > 1)
        )

    def shapes(self) -> dict[str, tuple[float, float, float]]:
        """SORL's three axes, each from 0 to 1."""
        qualities = [each.quality(self.kind) or 0.0 for each in self.entries]
        recorded = [own.mean_return for each in self.entries for own in each.run.manifest.styles]
        scale = [*qualities, *(each for each in recorded if each is not None)]
        low, high = min(0.0, *scale), max(scale)
        most = np.log(max(2, *(each.run.styles.count for each in self.entries)))
        return {
            str(each.run.path): (
                (quality - low) / (high - low) if self.kind and high > low else 0.0,
                each.metrics["diversity"] / most,
                each.metrics["consistency"] or 0.0,
            )
            for each, quality in zip(self.entries, qualities, strict=True)
        }

    def page(self) -> bytes:
        from unbraid.report.run_figures import radar
        from unbraid.report.templating import rendered

        corners = (f"quality ({self.kind or 'unknown'})", "diversity", "consistency")
        parts = {"mark": MARK, "table": self.table(), "radar": radar(self.shapes(), corners)}
        return rendered("comparison", seeds=self.seed_tables(), **parts).encode(errors="replace")
