"""Reproduces the tables of the lower-bound paper, with the paper's results beside Unbraid's."""

from statistics import mean

import lower_bound_trials as trials
from harness import SCORED_SETS, Bench, each, table, values
from locomotion_sets import build_set, normalised_score
from lower_bound_trials import LOWER_BOUND
from recipe_sets import RECIPE_SETS, build_recipe_set

import unbraid

TD3_BC, SVR = ({"learner": name, "styles": 1} for name in ("td3-bc", "svr"))
RIVALS = ("bc", "td3-bc", "bcq", "bear", "cql", "iql", "mcq", "svr")
# The paper's table 2, on D4RL: the rivals in that order, and then its own method.
PAPERS_SCORES = {
    "halfcheetah-d4rl-random": (2.6, 11.0, 2.2, 2.3, 17.5, 13.1, 28.5, 27.2, 27.0),
    "hopper-d4rl-random": (4.1, 8.5, 7.8, 3.9, 7.9, 7.9, 31.8, 31.0, 31.5),
    "walker2d-d4rl-random": (1.2, 1.6, 4.9, 12.8, 5.1, 5.4, 17.0, 2.2, 16.6),
    "halfcheetah-d4rl-medium": (42.0, 48.3, 46.6, 43.0, 47.0, 47.4, 64.3, 60.5, 63.5),
    "hopper-d4rl-medium": (56.2, 59.3, 59.4, 51.8, 53.0, 66.2, 78.4, 103.5, 102.8),
    "walker2d-d4rl-medium": (71.0, 83.7, 71.8, -0.2, 73.3, 78.3, 91.0, 92.4, 94.1),
    "halfcheetah-d4rl-replay": (36.4, 44.6, 42.2, 36.3, 45.5, 44.2, 56.8, 52.5, 52.2),
    "hopper-d4rl-replay": (21.8, 60.9, 60.9, 52.2, 88.7, 94.7, 101.6, 103.7, 102.2),
    "walker2d-d4rl-replay": (24.9, 81.8, 57.0, 7.0, 81.8, 73.8, 91.3, 95.6, 95.4),
    "halfcheetah-expert": (88.2, 81.7, 92.7, 92.9, 96.3, 95.0, 96.2, 96.1, 96.6),
    "hopper-expert": (110.9, 107.8, 109.0, 54.6, 96.5, 109.4, 111.4, 111.1, 112.7),
    "walker2d-expert": (107.7, 110.2, 106.3, 106.6, 108.5, 109.9, 107.2, 110.0, 113.4),
}
ABLATIONS = ({}, {"bound": "floor"}, {"penalty": 0})
NARROW_LOG = LOWER_BOUND | {"form": "paper", "steps": 16_000, "styles": 1}


def table_2(bench: Bench) -> None:
    """Reproduces the paper's table 2. Each cell has the paper's score in brackets."""
    rows = []
    for name in PAPERS_SCORES:
        build = build_recipe_set if name in RECIPE_SETS else build_set
        path = build(name, bench.cache, bench.data_seed)
        rivals = [
            bench.start_few(trials.locomotion, path, {"learner": rival, "styles": 1}, seeds=1)
            for rival in RIVALS
        ]
        # Only a replay set has several sources, and searching a million steps takes minutes.
        settings = LOWER_BOUND | ({} if name.endswith("replay") else {"styles": 1})
        rows.append((name, [*rivals, bench.start_few(trials.locomotion, path, settings)]))
    table(
        "Table 2",
        f"set | {' | '.join(RIVALS)} | lower-bound | advantage | most seconds",
        (
            [
                name,
                *(
                    f"{_scores(own, 'best')} [{paper}]"
                    for own, paper in zip(runs, PAPERS_SCORES[name], strict=True)
                ),
                _scores(runs[-1], "advantage"),
                f"{max(values(runs[-1], 'seconds')):.0f}",
            ]
            for name, runs in rows
        ),
    )


def bounded(bench: Bench) -> None:
    """Scores the learner on the sets of trained agents, also with three times the training."""
    runs = {
        name: [
            bench.start_few(trials.locomotion, bench.paths[name], LOWER_BOUND, length)
            for length in (1, 3)
        ]
        for name in SCORED_SETS
    }
    table(
        "The lower-bound learner",
        "set | actor | advantage | three times the training",
        (
            [name, _scores(usual, "best"), _scores(usual, "advantage"), _scores(longer, "best")]
            for name, (usual, longer) in runs.items()
        ),
    )


def table_3(bench: Bench) -> None:
    """Reproduces the paper's table 3, on a log of an expert and an agent that falls at once."""
    path = bench.paths["hopper-trip"]
    rows = (
        ("SVR", bench.start_few(trials.locomotion, path, SVR, seeds=1), 8, 4.05),
        ("lower-bound", bench.start_few(trials.locomotion, path, LOWER_BOUND), 436.3, 4062),
    )
    table(
        "Table 3",
        "learner | length | return | the paper's length | the paper's return",
        (
            [name, each(own, "best length", 0), each(own, "best return", 0), *papers]
            for name, own, *papers in rows
        ),
    )


def table_5(bench: Bench) -> None:
    """Reproduces the paper's table 5, and saves a plot of the routes in the cache folder."""
    picture = bench.cache / "navigation.png"
    rows = (
        ("lower-bound", bench.start_few(trials.navigation, LOWER_BOUND, picture), -173.5),
        ("SVR", bench.start_few(trials.navigation, SVR), -1000.0),
        ("TD3+BC", bench.start_few(trials.navigation, TD3_BC), -622.8),
    )
    table(
        "Table 5",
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
    """Removes the bound's slope, and then the whole penalty, from the actor-critic."""
    path = build_recipe_set("halfcheetah-d4rl-medium", bench.cache, bench.data_seed)
    runs = [bench.start_few(trials.locomotion, path, NARROW_LOG | change) for change in ABLATIONS]
    table(
        "Ablation of form=paper, on halfcheetah-d4rl-medium",
        "setting | score",
        (
            [_named(change) or "the defaults", each(own, "best", 1)]
            for change, own in zip(ABLATIONS, runs, strict=True)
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


PARTS = (recipe, table_2, table_3, table_5, bounded, one_state, ablation)
