"""Comparisons of several runs, with summaries of those that differ only in their seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from unbraid.data.timeline import Timeline
from unbraid.evaluation.statistics import interval, match_styles
from unbraid.report.estimates import CANNOT_TELL
from unbraid.report.formatting import number, with_interval
from unbraid.report.run_figures import plot_radar
from unbraid.report.tables import Table, table_of_columns
from unbraid.report.templating import render_page
from unbraid.storage.results import Results
from unbraid.storage.tables import read_episodes

MARK = '<meta name="generator" content="unbraid compare">'
METRICS = (
    "diversity",
    "held_out_gain",
    "consistency",
    "skill",
    "transport",
    "discrimination",
    "ari",
)
SEED_METRICS = ("diversity", "held_out_gain", "consistency", "discrimination", "ari")
SHORT_NAMES = {"held_out_gain": "gain", "ari": "ARI"}

ReturnOf = Callable[[Results, int], float | None]  # Gives the return of a style's policy in a run.


@dataclass(frozen=True)
class Seeds:
    """Runs that differ only in their seeds. Styles are numbered as in the first run."""

    runs: Sequence[Results]

    @property
    def name(self) -> str:
        paths = [run.path for run in self.runs if run.path]
        if all(path.name.startswith("seed-") and path.parent == paths[0].parent for path in paths):
            return str(paths[0].parent)
        return f"{paths[0]} and {len(paths) - 1} more"

    @cached_property
    def _matches(self) -> list[list[tuple[int, float] | None]]:
        """The matching style and its overlap, as [run][style]."""
        first = self.runs[0]
        assert first.path
        lengths = read_episodes(first.path, first.manifest.data.episodes)[0]
        timelines = [
            run.styles.timeline or Timeline.of_episodes(lengths, run.styles.posterior)
            for run in self.runs
        ]
        return [match_styles(timelines[0], timeline) for timeline in timelines]

    def styles(self, return_of: ReturnOf) -> list[dict[str, Any]]:
        def summarise(matches: Sequence[tuple[int, float] | None]) -> dict[str, Any]:
            returns = [return_of(run, m[0]) for run, m in zip(self.runs, matches, strict=True) if m]
            overlaps = [match[1] for match in matches[1:] if match]
            return {
                "matches": [match and match[0] for match in matches],
                "overlap": float(np.mean(overlaps)) if overlaps else None,
                "return": over_seeds(returns),
            }

        return list(map(summarise, zip(*self._matches, strict=True)))

    def table(self, kind: str | None, return_of: ReturnOf) -> Table:
        rows = [
            [
                str(style),
                *("-" if match is None else str(match) for match in summary["matches"][1:]),
                number(summary["overlap"]),
                *[with_interval(**summary["return"])] * bool(kind),
            ]
            for style, summary in enumerate(self.styles(return_of))
        ]
        seeds = [f"seed {run.manifest.seed}" for run in self.runs]
        counts = [run.styles.count for run in self.runs]
        footnote = (
            "A row gives one style's number in each seed. Overlap is the intersection over union "
            "of its steps with those in the first seed."
            + " Returns are means over the seeds, with 95% intervals." * bool(kind)
            + f" The seeds found {', '.join(map(str, counts))} styles." * (len(set(counts)) > 1)
        )
        header = [*seeds, "overlap", *[f"{kind} return"] * bool(kind)]
        return Table(f"Styles matched across the seeds of {self.name}", header, rows, footnote)


def over_seeds(values: Sequence[float | None]) -> dict[str, Any]:
    if None in values:
        return {"mean": None, "interval": None}
    return {"mean": float(np.mean(np.array(values))), "interval": interval(np.array(values))}


def seed_groups(runs: Sequence[Results]) -> list[Seeds]:
    """Returns groups of at least two distinct seeds. Runs from before format 4 are left out."""
    groups: dict[bytes, dict[int, Results]] = {}
    for run in runs:
        if job := run.manifest.job:
            key = msgspec.json.encode((job.fingerprint, job.spaces, job.settings | {"seed": None}))
            groups.setdefault(key, {}).setdefault(run.manifest.seed, run)
    return [Seeds(list(group.values())) for group in groups.values() if len(group) > 1]


@dataclass(frozen=True)
class Entry:
    run: Results
    metrics: dict[str, Any]  # The output of `evaluate --json`.

    def best(self, kind: str | None) -> tuple[float | None, float | None]:
        return _score(self.metrics["best_policy"], kind)

    def quality(self, kind: str | None) -> float | None:
        means = [_score(policy, kind)[0] for policy in self.metrics["styles"]]
        return None if None in means else fmean(means)

    def cannot_tell(self, kind: str | None) -> set[str]:
        """Which of "best" and "quality" rest on an estimate that failed its checks."""
        policies = {"best": [self.metrics["best_policy"]], "quality": self.metrics["styles"]}
        return {
            name
            for name, own in policies.items()
            if kind == "estimated" and any(x and x["estimate"]["cannot_tell"] for x in own)
        }


def _score(policy: dict[str, Any] | None, kind: str | None) -> tuple[Any, Any]:
    """Returns a policy's mean return of that kind and its interval, or None for both."""
    score = policy and kind and (policy if kind == "played" else policy["estimate"])
    return (score["mean_return"], score["interval"]) if score else (None, None)


@dataclass(frozen=True)
class Comparison:
    entries: Sequence[Entry]

    @cached_property
    def kind(self) -> str | None:
        """The kind of return that every run has. Rollouts are never compared with estimates."""
        for kind in ("played", "estimated"):
            if all(entry.quality(kind) is not None for entry in self.entries):
                return kind
        return None

    @cached_property
    def _groups(self) -> list[Seeds]:
        return seed_groups([entry.run for entry in self.entries])

    def as_json(self) -> list[dict[str, Any]]:
        across = {
            run: {
                "seeds": [member.manifest.seed for member in group.runs],
                "returns": self.kind,
                "metrics": self._seed_metrics(group),
                "styles": group.styles(self._return_of),
            }
            for group in self._groups
            for run in group.runs
        }
        return [
            {"run": str(entry.run.path), **entry.metrics, "across_seeds": across.get(entry.run)}
            for entry in self.entries
        ]

    def seed_tables(self) -> list[Table]:
        if not self._groups:
            return []
        metrics = list(map(self._seed_metrics, self._groups))
        columns = {
            "runs": [group.name for group in self._groups],
            "seeds": [str(len(group.runs)) for group in self._groups],
            **{SHORT_NAMES.get(k, k): [with_interval(**m[k]) for m in metrics] for k in metrics[0]},
        }
        matched = []
        for row, group in enumerate(self._groups):
            doubtful = self._cannot_tell(group.runs)
            for name in doubtful:
                columns[name][row] = CANNOT_TELL
            matched.append(group.table(None if doubtful else self.kind, self._return_of))
        footnote = "Values are means with 95% intervals, over runs that differ only in their seeds."
        return [table_of_columns("Over the seeds", columns, footnote), *matched]

    def _cannot_tell(self, runs: Sequence[Results]) -> set[str]:
        return {name for e in self.entries if e.run in runs for name in e.cannot_tell(self.kind)}

    def _seed_metrics(self, group: Seeds) -> dict[str, dict[str, Any]]:
        entries = [entry for entry in self.entries if entry.run in group.runs]
        columns: dict[str, list[Any]] = {
            "styles": [entry.run.styles.count for entry in entries],
            "best": [entry.best(self.kind)[0] for entry in entries],
            "quality": [entry.quality(self.kind) for entry in entries],
            **{key: [entry.metrics.get(key) for entry in entries] for key in SEED_METRICS},
        }
        return {key: over_seeds(values) for key, values in columns.items()}

    def _return_of(self, run: Results, style: int) -> float | None:
        entry = next(entry for entry in self.entries if entry.run is run)
        return _score(entry.metrics["styles"][style], self.kind)[0]

    def table(self) -> Table:
        entries, runs = self.entries, [entry.run for entry in self.entries]
        verdicts = {"real": "yes", "not real": "no", "unsure": "unsure", None: "-"}
        columns = {
            "run": [str(run.path) for run in runs],
            "method": [run.manifest.method.name for run in runs],
            "learner": [getattr(run.manifest.learner, "name", "-") for run in runs],
            "styles": [str(run.styles.count) for run in runs],
            "real": [verdicts[entry.metrics["verdict_status"]] for entry in entries],
            "best": [with_interval(*entry.best(self.kind)) for entry in entries],
            "quality": [number(entry.quality(self.kind)) for entry in entries],
            **{SHORT_NAMES.get(k, k): [number(e.metrics.get(k)) for e in entries] for k in METRICS},
        }
        for row, entry in enumerate(entries):
            for name in entry.cannot_tell(self.kind):
                columns[name][row] = CANNOT_TELL
        first = entries[0].metrics
        footnote = {
            "played": f"Returns are means over {first['episodes']} episodes in {first['env']}. ",
            "estimated": "Returns are estimated from the logs; --env measures them. ",
            None: "Some run has no returns, so none are shown; --env measures them. ",
        }[self.kind]
        if self._cannot_tell(runs):
            footnote += "Where the logs cannot tell, unbraid evaluate says why. "
        if self.kind:
            footnote += "Best is the best policy's return, and quality is the mean over styles. "
        footnote += "Gain is the held-out gain over a single policy, in nats per step."
        if len({run.manifest.data.fingerprint for run in runs}) > 1:
            footnote += " These runs were fitted to different logs."
        return table_of_columns("Runs compared", columns, footnote)

    def page(self) -> bytes:
        kind = None if self._cannot_tell([entry.run for entry in self.entries]) else self.kind
        qualities = [entry.quality(kind) or 0.0 for entry in self.entries]
        recorded = [style.mean_return for e in self.entries for style in e.run.manifest.styles]
        scale = [*qualities, *(value for value in recorded if value is not None)]
        low, high = min(0.0, *scale), max(scale)
        max_entropy = np.log(max(2, *(entry.run.styles.count for entry in self.entries)))
        shapes = {
            str(entry.run.path): (
                (quality - low) / (high - low) if kind and high > low else 0.0,
                entry.metrics["diversity"] / max_entropy,
                entry.metrics["consistency"] or 0.0,
            )
            for entry, quality in zip(self.entries, qualities, strict=True)
        }
        parts = {"mark": MARK, "table": self.table(), "radar": plot_radar(shapes, kind)}
        return render_page("comparison", seeds=self.seed_tables(), **parts).encode(errors="replace")
