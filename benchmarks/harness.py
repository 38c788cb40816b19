"""Runs trials in a pool of processes, and prints their results as Markdown tables."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean

from locomotion_sets import SETS, build_set
from trials import Figures

SCORED_SETS = [name for name in SETS if name.endswith(("-medium", "-mixed"))]
SCORE_SEEDS = 3


@dataclass(frozen=True)
class Bench:
    pool: ProcessPoolExecutor
    cache: Path
    data_seed: int
    seeds: int
    sets: Sequence[str]
    handicap: float = 10  # In the part `race`, d3rlpy gets this multiple of Unbraid's time.
    quality_steps: int = 50_000  # Both libraries train this long in the part `quality`.

    @cached_property
    def paths(self) -> dict[str, Path]:
        return {name: build_set(name, self.cache, self.data_seed) for name in SETS}

    def start(self, trial: Callable[..., Figures], *arguments: object) -> list[Future[Figures]]:
        return [self.pool.submit(trial, seed, *arguments) for seed in range(self.seeds)]

    def start_few(
        self, trial: Callable[..., Figures], *arguments: object, seeds: int = SCORE_SEEDS
    ) -> list[Future[Figures]]:
        return [self.pool.submit(trial, seed, *arguments) for seed in range(min(seeds, self.seeds))]

    def start_scored(
        self, trial: Callable[..., Figures], *arguments: object, scored: bool = True
    ) -> list[Future[Figures]]:
        """Starts a trial for each seed. Only the first `SCORE_SEEDS` may also train policies."""
        return [
            self.pool.submit(trial, seed, *arguments, scored and seed < SCORE_SEEDS)
            for seed in range(self.seeds)
        ]


def values(runs: Sequence[Future[Figures]], key: str) -> list[float]:
    return [run.result()[key] for run in runs if key in run.result()]


def each(runs: Sequence[Future[Figures]], key: str, digits: int) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values(runs, key))


def spread(runs: Sequence[Future[Figures]], key: str) -> str:
    return f"{mean(values(runs, key)):.3f} ({min(values(runs, key)):.3f})"


def table(title: str, header: str, rows: Iterable[Sequence[object]]) -> None:
    columns = header.count("|") + 1
    print(f"\n## {title}\n\n| {header} |\n|{' --- |' * columns}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
