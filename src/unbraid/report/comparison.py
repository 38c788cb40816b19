"""Several runs in one table and one radar plot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from unbraid.report.tables import Table, cell, with_interval
from unbraid.run import Run

MARK = '<meta name="generator" content="unbraid compare">'


@dataclass(frozen=True)
class Entry:
    run: Run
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
        return [{"run": str(each.run.path), **each.metrics} for each in self.entries]

    def table(self) -> Table:
        def metric(key: str) -> Callable[[Entry], str]:
            return lambda each: cell(each.metrics.get(key))

        kind, verdicts = self.kind, {True: "yes", False: "no", None: "-"}
        columns: dict[str, Callable[[Entry], str]] = {
            "run": lambda each: str(each.run.path),
            "method": lambda each: each.run.manifest.method.name,
            "learner": lambda each: getattr(each.run.manifest.learner, "name", "-"),
            "styles": lambda each: str(each.run.styles.count),
            "real": lambda each: verdicts[each.metrics["styles_are_real"]],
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
        return rendered("comparison", **parts).encode(errors="replace")
