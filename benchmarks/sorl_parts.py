"""Prints the tables on the method `em` and the learner `advantage`, with time and memory use."""

from statistics import mean

import trials
from harness import SCORE_SEEDS, SCORED_SETS, Bench, each, spread, table, values
from locomotion_sets import SETS
from reading import reading_cost, table_file


def grid(bench: Bench) -> None:
    runs = bench.start_scored(trials.grid)
    found = [each(runs, "count", 0), spread(runs, "ARI"), spread(runs, "unweighted")]
    table("The grid game, without --styles", "styles found | ARI | unweighted", [found])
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


def locomotion(bench: Bench) -> None:
    runs = {
        name: bench.start_scored(trials.locomotion, path, scored=name in SCORED_SETS)
        for name, path in bench.paths.items()
        if name in bench.sets
    }
    table(
        "Locomotion, without --styles",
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
    table("Locomotion scores", header, (scores(name) for name in runs if name in SCORED_SETS))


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
    """Compares Unbraid's defaults with SORL's choices, where the two differ."""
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
    """Times the commands one at a time, while the pool is idle."""
    hopper = bench.paths["hopper-mixed"]
    commands = {
        "one clone of hopper-mixed": (
            "fit",
            hopper,
            "--styles",
            1,
            "--learner",
            "bc",
            "--policy",
            "mlp",
        ),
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


PARTS = (grid, pendulum, locomotion, given, variants, speed, reading)
