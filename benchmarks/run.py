"""Builds the locomotion sets, and prints the tables of docs/benchmarks.md."""

import argparse
import multiprocessing
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean

import trials
from locomotion_sets import SETS, build_set
from reading import reading_cost, table_file
from trials import Figures

SCORED_SETS = [name for name in SETS if name.endswith(("-medium", "-mixed"))]
SCORE_SEEDS = 3


@dataclass(frozen=True)
class Bench:
    pool: ProcessPoolExecutor
    cache: Path
    data_seed: int
    seeds: int

    @cached_property
    def paths(self) -> dict[str, Path]:
        return {name: build_set(name, self.cache, self.data_seed) for name in SETS}

    def start(self, trial: Callable[..., Figures], *arguments: object) -> list[Future[Figures]]:
        return [self.pool.submit(trial, seed, *arguments) for seed in range(self.seeds)]

    def start_scored(
        self, trial: Callable[..., Figures], *arguments: object, scored: bool = True
    ) -> list[Future[Figures]]:
        """Policies are trained on the first seeds only."""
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


def grid(bench: Bench) -> None:
    runs = bench.start_scored(trials.grid)
    found = [each(runs, "count", 0), spread(runs, "ARI"), spread(runs, "unweighted")]
    table("The grid game, untold", "styles found | ARI | unweighted", [found])
    keys = ("return", "won", "shoot", "star")
    table(
        "The grid game's policies",
        f"style | {' | '.join(keys)}",
        (
            [f"{player}, {manner}", *(each(runs, f"{player} {manner} {key}", 2) for key in keys)]
            for player in ("hunter", "collector")
            for manner in ("recorded", "sampled", "greedy")
        ),
    )


def pendulum(bench: Bench) -> None:
    runs = [bench.pool.submit(trials.pendulum, seed) for seed in range(SCORE_SEEDS)]
    row = [each(runs, key, 0) for key in ("count", "best", "clone")]
    table("The pendulum files", "styles found | best policy | one clone", [row])


def people(bench: Bench) -> None:
    runs = bench.start(trials.avoiding)
    row = [spread(runs, key) for key in ("ARI", "unweighted", "k-means")]
    table("People's routes, with the count given", "ARI | unweighted | k-means", [row])


def untold(bench: Bench) -> None:
    runs = {
        name: bench.start_scored(trials.locomotion, path, scored=name in SCORED_SETS)
        for name, path in bench.paths.items()
    }
    table(
        "Locomotion, untold",
        "set | sources | styles found | ARI | unweighted",
        (
            [name, len(SETS[name]), each(own, "count", 0)]
            + [spread(own, key) for key in ("ARI", "unweighted")]
            for name, own in runs.items()
        ),
    )

    def scores(name: str) -> list[str]:
        best, source, clone = (mean(values(runs[name], key)) for key in ("best", "source", "clone"))
        cells = [f"{best:.1f} ({each(runs[name], 'best', 0)})", f"{source:.1f}", f"{clone:.1f}"]
        return [name, *cells, f"{best / source:.2f}", f"{best / clone:.2f}"]

    header = "set | best policy | best source | one clone | ÷ source | ÷ clone"
    table("Locomotion scores", header, map(scores, SCORED_SETS))


def given(bench: Bench) -> None:
    mixtures = [name for name in SETS if len(SETS[name]) > 1]
    runs = {name: bench.start(trials.count_given, bench.paths[name]) for name in mixtures}
    keys = ("ARI", "unweighted", "k-means")
    table(
        "Locomotion, with the count given",
        f"set | {' | '.join(keys)}",
        ([name, *(spread(own, key) for key in keys)] for name, own in runs.items()),
    )


def variants(bench: Bench) -> None:
    """The paper's choices, where the defaults depart from them."""
    random_start = {"em.start": "random"}
    options = {"exact": random_start, "paper": random_start | {"em.posterior": "paper"}}
    names = ("hopper-mixed", "halfcheetah-mixed")
    runs = {
        key: [bench.start(trials.count_given, bench.paths[name], settings) for name in names]
        for key, settings in options.items()
    }
    table(
        "ARI from random starts",
        f"posterior | {' | '.join(names)}",
        ([key, *(spread(own, "ARI") for own in row)] for key, row in runs.items()),
    )
    choices = ({"advantage": "shared"}, {"advantage": "per-style"}, {"max_weight": "20"})
    played = [[bench.pool.submit(trials.grid, 0, True, settings)] for settings in choices]
    keys = ("sampled return", "sampled won", "greedy shoot", "greedy star")
    table(
        "The grid game's collector",
        f"setting | {' | '.join(keys)}",
        (
            ["=".join(*settings.items()), *(each(own, f"collector {key}", 2) for key in keys)]
            for settings, own in zip(choices, played, strict=True)
        ),
    )


def speed(bench: Bench) -> None:
    """One command at a time, while the pool is idle."""
    hopper = bench.paths["hopper-mixed"]
    commands = {
        "one clone of hopper-mixed": ("fit", hopper, "--styles", 1, "--learner", "bc"),
        "`unbraid fit` on hopper-mixed": ("fit", hopper),
        "`unbraid demo`": ("demo",),
    }
    costs = {name: trials.command_cost(*command) for name, command in commands.items()}
    peer = next(iter(costs.values()))["seconds"]
    table(
        "Time and memory",
        "command | seconds | peak GB | time ÷ one clone's",
        (
            [name, f"{cost['seconds']:.0f}", f"{cost['GB']:.2f}", f"{cost['seconds'] / peer:.1f}"]
            for name, cost in costs.items()
        ),
    )


def reading(bench: Bench) -> None:
    def row(rows: int) -> list[str]:
        path = table_file(bench.cache, rows)
        peer, own = (reading_cost(reader, path) for reader in ("PyArrow", "Unbraid"))
        figures = (peer["seconds"], own["seconds"], own["seconds"] / peer["seconds"], own["GB"])
        return [f"{rows:,}", *(f"{figure:.3g}" for figure in figures)]

    header = "rows | PyArrow, seconds | Unbraid, seconds | ÷ PyArrow | Unbraid, GB"
    table("Reading a CSV of 30 columns", header, map(row, (100_000, 1_000_000)))


PARTS = {
    part.__name__: part
    for part in (grid, pendulum, people, untold, given, variants, speed, reading)
}


def take_a_core(cores: "multiprocessing.Queue[int]") -> None:
    # Small networks gain little from a second thread, so a trial per core is the faster way.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data-seed", type=int, default=1, help="defaults were chosen on 0")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("spawn")
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(2)
    cores = context.Queue()
    for core in usable:
        cores.put(core)
    with ProcessPoolExecutor(len(usable), context, take_a_core, (cores,)) as pool:
        for part in options.parts:
            PARTS[part](Bench(pool, options.cache, options.data_seed, options.seeds))


if __name__ == "__main__":
    main()
