"""Prints the tables on the verdict, estimated returns, `label`, ONNX export and the report."""

import interval_trials
import judging_trials as trials
from harness import SCORED_SETS, Bench, each, table, values
from locomotion_sets import SETS, build_set

from unbraid.api.algorithms import LEARNERS

MIXED_SETS = [name for name in SCORED_SETS if name.endswith("-mixed")]
MEDIUM_SETS = [name for name in SCORED_SETS if name.endswith("-medium")]


def judged(bench: Bench) -> None:
    other = bench.data_seed ^ 1
    fresh = build_set("hopper-five", bench.cache, other).parent, other
    runs = {name: bench.start_few(trials.mixed, bench.paths[name], fresh) for name in MIXED_SETS}
    split = {name: bench.start_few(trials.forced, bench.paths[name]) for name in MEDIUM_SETS}
    table(
        "Estimates on the mixed sets",
        "set | Spearman | mean error",
        (
            [
                name,
                each(own, "Spearman", 1),
                each(own, "error", 0),
            ]
            for name, own in runs.items()
        ),
    )
    hopper = runs["hopper-mixed"]
    table(
        f"Fresh episodes: ARI {each(hopper, 'ARI', 3)}",
        "agent | novel",
        ([name, each(hopper, name, 3)] for name in (*SETS["hopper-mixed"], *trials.STRANGERS)),
    )
    table(
        "The verdict",
        "set | real | held-out gain | restarts' ARI",
        (
            [
                name,
                f"{sum(values(own, 'real'))} of {len(own)}",
                each(own, "gain", 2),
                each(own, "restarts", 2),
            ]
            for name, own in (runs | split).items()
        ),
    )


def ordered(bench: Bench) -> None:
    runs = {name: bench.start_few(trials.medium, bench.paths[name]) for name in MEDIUM_SETS}
    table(
        "Estimates on the medium sets",
        "set | policy | estimated | played | ordered against the improved policy as played",
        (
            [
                name,
                key,
                each(own, f"{key} estimated", 1),
                each(own, f"{key} played", 1),
                each(own, f"{key} ordered", 0),
            ]
            for name, own in runs.items()
            for key in ("policy", "clone", "bc")
        ),
    )


def intervals(bench: Bench) -> None:
    started = [
        bench.pool.submit(interval_trials.trial, 0, case, bench.cache, bench.data_seed)
        for case in interval_trials.CASES
    ]
    interval_trials.print_tables([result for future in started for result in future.result()])


def exports(bench: Bench) -> None:
    path = bench.paths["hopper-pair"]
    found = (
        (name, bench.pool.submit(trials.exported, 0, path, name).result())
        for name in LEARNERS.built_in
    )
    table(
        "ONNX",
        "learner | largest difference | ms an action | act's ms | ratio",
        (
            [
                name,
                f"{own['difference']:.0e}",
                f"{own['onnxruntime']:.3f}",
                f"{own['act']:.3f}",
                f"{own['onnxruntime'] / own['act']:.2f}",
            ]
            for name, own in found
        ),
    )


def report(bench: Bench) -> None:
    own = trials.large_report(0)
    row = [f"{own['report']:.1f}", f"{own['report'] / own['inspect']:.1f}", f"{own['MB']:.2f}"]
    table("A report of 10,000 episodes", "seconds | ÷ reading them | MB", [row])


PARTS = (judged, ordered, intervals, exports, report)
