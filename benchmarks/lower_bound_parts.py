"""Reproduces the tables of the lower-bound paper, with the paper's results beside Unbraid's."""

from statistics import mean

import lower_bound_trials as trials
from harness import SCORED_SETS, Bench, each, table, values
from locomotion_sets import EXTREME_SETS, SETS, build_set, normalised_score
from lower_bound_trials import LOWER_BOUND
from recipe_sets import RECIPE_SETS, build_recipe_set

import unbraid

MEDIUM_SETS = [name for name in SETS if name.endswith("-medium")]
TD3_BC, SVR = ({"learner": name, "styles": 1} for name in ("td3-bc", "svr"))
ABLATIONS = ({"styles": 1}, {"bound": "floor"}, {"penalty": 0}, {"reach": 0}, {"form": "paper"})


def bounded(bench: Bench) -> None:
    runs = {
        name: bench.start_few(
            trials.locomotion, bench.paths[name], LOWER_BOUND, 1, name in MEDIUM_SETS
        )
        for name in SCORED_SETS
    }
    runs["hopper-medium, three times as long"] = bench.start_few(
        trials.locomotion, bench.paths["hopper-medium"], LOWER_BOUND, 3
    )
    table(
        "The lower-bound learner",
        "set | best policy | best source | one clone | most seconds",
        (
            [
                name,
                *(_scores(own, key) for key in ("best", "source", "clone")),
                f"{max(values(own, 'seconds')):.0f}",
            ]
            for name, own in runs.items()
        ),
    )


def extremes(bench: Bench) -> None:
    """Reproduces the rows for random and expert logs in the paper's table 2, on one seed."""
    papers = dict(zip(EXTREME_SETS, (31.5, 27.0, 16.6, 112.7, 96.6, 113.4), strict=True))
    paths = {name: build_set(name, bench.cache, bench.data_seed) for name in EXTREME_SETS}
    runs = {
        name: bench.start_few(trials.locomotion, path, LOWER_BOUND | {"styles": 1}, seeds=1)
        for name, path in paths.items()
    }
    table(
        "Random and expert logs",
        "set | best policy | source | the paper, on D4RL",
        (
            [name, each(own, "best", 1), each(own, "source", 1), papers[name]]
            for name, own in runs.items()
        ),
    )


def trip(bench: Bench) -> None:
    """Reproduces the paper's table 3, on a log of an expert and an agent that falls at once."""
    path = bench.paths["hopper-trip"]
    rows = (
        ("SVR", bench.start_few(trials.locomotion, path, SVR, seeds=1), 4.05),
        ("lower-bound", bench.start_few(trials.locomotion, path, LOWER_BOUND), 4062.0),
    )
    table(
        "hopper-trip",
        "learner | score | length | expert source | the paper's return",
        (
            [name, each(own, "best", 1), each(own, "best length", 0), _scores(own, "source"), paper]
            for name, own, paper in rows
        ),
    )


def navigation(bench: Bench) -> None:
    """Reproduces the paper's table 5, and saves a plot of the routes in the cache folder."""
    picture = bench.cache / "navigation.png"
    rows = (
        ("lower-bound", bench.start_few(trials.navigation, LOWER_BOUND, picture), -173.5),
        ("SVR", bench.start_few(trials.navigation, SVR), -1000.0),
        ("TD3+BC", bench.start_few(trials.navigation, TD3_BC), -622.8),
    )
    table(
        "Navigation",
        "learner | return | arrived | the paper",
        (
            [name, each(own, "return", 0), each(own, "arrived", 2), paper]
            for name, own, paper in rows
        ),
    )


def one_state(bench: Bench) -> None:
    """Reproduces the paper's table 1, on the one-state task."""
    rows = (
        ("SVR", bench.start_few(trials.one_state, SVR | {"discount": 0.9}, seeds=1), 2.44),
        ("lower-bound", bench.start_few(trials.one_state, LOWER_BOUND), 9.72),
    )
    header = "learner | discounted return | the paper"
    table(
        "One state",
        header,
        ([name, each(own, "discounted", 2), paper] for name, own, paper in rows),
    )


def ablation(bench: Bench) -> None:
    """Changes one part of the lower-bound learner at a time, on one seed."""
    runs = [
        (
            bench.start_few(trials.navigation, LOWER_BOUND | settings, seeds=1),
            bench.start_few(
                trials.locomotion, bench.paths["hopper-medium"], LOWER_BOUND | settings, seeds=1
            ),
        )
        for settings in ABLATIONS
    ]
    table(
        "Ablation",
        "setting | navigation | hopper-medium",
        (
            [_named(settings), each(walked, "return", 0), each(hopped, "best", 1)]
            for settings, (walked, hopped) in zip(ABLATIONS, runs, strict=True)
        ),
    )


def _named(settings: trials.Settings) -> str:
    return ", ".join(f"`{key}={value}`" for key, value in settings.items())


def _scores(runs: list, key: str) -> str:
    found = values(runs, key)
    seeds = f" ({each(runs, key, 0)})" if len(set(found)) > 1 else ""
    return f"{mean(found):.1f}{seeds}" if found else ""


def recipe(bench: Bench) -> None:
    """Builds the sets of D4RL's recipe, and describes them."""
    rows = []
    for name in RECIPE_SETS:
        data = unbraid.read(build_recipe_set(name, bench.cache, bench.data_seed))
        rows.append([name, f"{data.steps:,}", f"{normalised_score(name, data.returns.mean()):.0f}"])
    table("Sets made by D4RL's recipe", "set | steps | mean score", rows)


PARTS = (recipe, bounded, extremes, trip, navigation, one_state, ablation)
