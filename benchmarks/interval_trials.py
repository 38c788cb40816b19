"""Trains varied policies, and compares their estimated returns with the returns that they play."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import table
from locomotion_sets import ENVS, REFERENCE_RETURNS, build_set, task_of
from trials import played

import unbraid
from unbraid import envs
from unbraid.envs.datasets import DATASETS

STEPS = 4000
# The method was chosen on these tasks. The others were held out.
CHOSEN = ("walker2d", "grid", "people")


class Task(NamedTuple):
    env: str
    rollouts: int
    recorded_episodes: int = 0  # Only for the built-in datasets.


TASKS = {
    **{task: Task(env, 32) for task, env in ENVS.items()},
    "grid": Task(envs.GRID_SHOOTING, 400, 2000),
    "people": Task(envs.ARENA, 64, 400),
    "navigation": Task(envs.NAVIGATION, 32, 200),
}
# A task's range runs from about the return of aimless play to that of an expert.
RETURN_RANGES = REFERENCE_RETURNS | {
    "grid": (0, 10),
    "people": (0, 40),
    "navigation": (-1000, -150),
}
# Each case is a log, and the options of `fit`.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    **{f"{task}-{kind}": (f"{task}-{kind}", {}) for task in ENVS for kind in ("medium", "mixed")},
    "grid": ("grid", {}),
    "grid-iql": ("grid", {"learner": "iql"}),
    "people": ("people", {"policy": "mlp"}),
    "people-recurrent": ("people", {"policy": "recurrent", "steps": STEPS // 4}),
    "navigation": ("navigation", {}),
    "navigation-lower-bound": ("navigation", {"learner": "lower-bound", "steps": STEPS // 2}),
}


def fitted(case: str, cache: Path, data_seed: int, seed: int) -> unbraid.Run:
    """The styles are the log's own labels, because clustering is not what is measured."""
    log, options = CASES[case]
    if log in DATASETS:
        arrays = DATASETS[log].record(TASKS[log].recorded_episodes, data_seed)
    else:
        arrays = dict(np.load(build_set(log, cache, data_seed)))
    steps = {key: values for key, values in arrays.items() if not key.startswith("episode_")}
    data, labels = unbraid.Trajectories.from_arrays(**steps), arrays["episode_label"]
    options = {"steps": STEPS, "styles_by": labels} | options
    return unbraid.fit(data, seed=seed, progress=False, **options)


def subjects(case: str, run: unbraid.Run) -> dict[tuple[str, int], unbraid.Policy]:
    """The clones of a log count once, however many cases use that log."""
    found = {("policy", style): policy for style, policy in enumerate(run.policies)}
    if case == CASES[case][0]:
        found |= {("clone", style): clone for style, clone in enumerate(run.styles.clones)}
    return found | ({("actor", 0): run.actor} if run.actor else {})


class Result(NamedTuple):
    task: str
    name: str
    estimate: dict[str, Any]  # As `evaluate --json` has it.
    played: float


def trial(seed: int, case: str, cache: Path, data_seed: int) -> list[Result]:
    run, task = fitted(case, cache, data_seed, seed), task_of(case)
    shown, results = run.evaluate(progress=False), []
    for (kind, style), policy in subjects(case, run).items():
        owner = shown["actor"] if kind == "actor" else shown["styles"][style]
        estimate = owner["clone_estimate" if kind == "clone" else "estimate"]
        manner = "sampled" if policy.samples else "greedy"
        score = played(policy, TASKS[task].env, TASKS[task].rollouts, seed, manner)
        results.append(Result(task, f"{case}, {kind} {style}", estimate, score.mean_return))
    return results


def summary(results: list[Result]) -> list[str]:
    """Returns the counts of policies, of intervals and of those that hold, and the median width."""
    ranges = {task: np.ptp(RETURN_RANGES[task]) for task in TASKS}
    printed = [each for each in results if each.estimate["interval"] is not None]
    holds = sum(
        abs(x.estimate["mean_return"] - x.played) <= x.estimate["interval"] for x in printed
    )
    widths = [each.estimate["interval"] / ranges[each.task] for each in printed]
    return [
        str(len(results)),
        f"{len(printed)} ({len(printed) / len(results):.0%})",
        f"{holds} ({holds / len(printed):.0%})" if printed else "-",
        f"{np.median(widths):.1%}" if printed else "-",
    ]


def print_tables(results: list[Result]) -> None:
    def cells(result: Result) -> list[str]:
        estimate = result.estimate
        told = (
            estimate["cannot_tell"] or f"{estimate['mean_return']:.1f} ± {estimate['interval']:.1f}"
        )
        return [result.name, told, f"{result.played:.1f}"]

    table("Each policy", "policy | estimate, or why there is none | played", map(cells, results))
    held_out = [task for task in TASKS if task not in CHOSEN]
    groups = {task: [task] for task in (*CHOSEN, *held_out)}
    groups |= {"chosen on": list(CHOSEN), "held out": held_out, "all": list(TASKS)}
    table(
        "Intervals of estimated returns",
        "tasks | policies | with an interval | that holds | median half-width, of the range",
        ([name, *summary([x for x in results if x.task in own])] for name, own in groups.items()),
    )
