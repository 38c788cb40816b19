"""Runs that differ only in their seeds: their styles matched, and intervals over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from unbraid.data.timeline import Timeline
from unbraid.evaluation.intervals import interval
from unbraid.evaluation.matching import matched_styles
from unbraid.report.tables import Table, cell, with_interval
from unbraid.storage.episodes import read_episodes
from unbraid.storage.results import Results


@dataclass(frozen=True)
class Seeds:
    """Styles are numbered as in the first run."""

    runs: Sequence[Results]

    @cached_property
    def matches(self) -> list[list[tuple[int, float] | None]]:
        """[run][style]"""
        first = self.runs[0]
        assert first.path
        lengths = read_episodes(first.path, first.manifest.data.episodes)[0]
        timelines = [
            run.styles.timeline or Timeline.of_episodes(lengths, run.styles.posterior)
            for run in self.runs
        ]
        return [matched_styles(timelines[0], each) for each in timelines]

    def styles(self, return_of: Callable[[Results, int], float | None]) -> list[dict[str, Any]]:
        def described(found: Sequence[tuple[int, float] | None]) -> dict[str, Any]:
            pairs = [(run, each[0]) for run, each in zip(self.runs, found, strict=True) if each]
            overlaps = [each[1] for each in found[1:] if each]
            return {
                "matches": [each and each[0] for each in found],
                "overlap": float(np.mean(overlaps)) if overlaps else None,
                "return": over_seeds([return_of(*pair) for pair in pairs]),
            }

        return [described(each) for each in zip(*self.matches, strict=True)]

    def table(self, kind: str | None, return_of: Callable[[Results, int], float | None]) -> Table:
        rows = [
            [
                str(style),
                *("-" if each is None else str(each) for each in found["matches"][1:]),
                cell(found["overlap"]),
                *[with_interval(**found["return"])] * bool(kind),
            ]
            for style, found in enumerate(self.styles(return_of))
        ]
        seeds = [f"seed {run.manifest.seed}" for run in self.runs]
        counts = [run.styles.count for run in self.runs]
        footnote = (
            "A row is one style, by its number in each seed. Overlap: the steps that it shares "
            "with the first seed's, over the steps of either."
            + " The interval is of the mean over the seeds, at 95%." * bool(kind)
            + f" The seeds found {', '.join(map(str, counts))} styles." * (len(set(counts)) > 1)
        )
        header = [*seeds, "overlap", *[f"{kind} return"] * bool(kind)]
        return Table(f"Styles matched across the seeds of {self.name}", header, rows, footnote)

    @property
    def name(self) -> str:
        paths = [run.path for run in self.runs if run.path]
        if all(path.name.startswith("seed-") and path.parent == paths[0].parent for path in paths):
            return str(paths[0].parent)
        return f"{paths[0]} and {len(paths) - 1} more"


def over_seeds(values: Sequence[float | None]) -> dict[str, Any]:
    if None in values:
        return {"mean": None, "interval": None}
    return {"mean": float(np.mean(np.array(values))), "interval": interval(np.array(values))}


def seed_groups(runs: Sequence[Results]) -> list[Seeds]:
    """Of two runs or more. A seed counts once, and a run from before format 4 not at all."""
    groups: dict[bytes, dict[int, Results]] = {}
    for run in runs:
        if job := run.manifest.job:
            asked = job.fingerprint, job.spaces, job.settings | {"seed": None}
            groups.setdefault(msgspec.json.encode(asked), {}).setdefault(run.manifest.seed, run)
    return [Seeds(list(own.values())) for own in groups.values() if len(own) > 1]
