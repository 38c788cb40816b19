"""Prints the tables that compare Unbraid with d3rlpy, and the times of `cluster` and `--help`."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean, mean, median

import numpy as np
import peer_trials as trials
from harness import SCORED_SETS, Bench, each, table
from locomotion_sets import cached_source, save
from trials import Figures, command_cost, cost_of

ROUNDS = 3
TRAINED = ("bc", "td3-bc", "iql")
# The number of products of two 256 × 256 matrices in one gradient step, forward and backward.
PRODUCTS = {"bc": 3, "td3-bc": 11.5, "iql": 15, "cql": 106}


def timings(bench: Bench) -> dict[str, list[Figures]]:
    """Times Unbraid and d3rlpy alternately, and returns the medians of both for each learner."""
    path = bench.paths["hopper-medium"]
    kept = path.parent / "unbraid" / "timings.json"
    if not kept.exists():
        python, found = trials.d3rlpy_python(bench.cache), {}
        for name in PRODUCTS:
            pairs = [trials.timed(name, path, python) for _ in range(min(ROUNDS, bench.seeds))]
            found[name] = [
                {key: median(run[key] for run in side) for key in side[0]}
                for side in zip(*pairs, strict=True)
            ]
            found[name][0]["limit"] = trials.multiply_limit()
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def steps(bench: Bench) -> None:
    found = timings(bench)
    ratios = {name: ours["rate"] / theirs["rate"] for name, (ours, theirs) in found.items()}
    table(
        f"Steps a second: a geometric mean of {geometric_mean(ratios.values()):.2f} times d3rlpy's",
        "learner | ours | d3rlpy | ratio | of the multiply limit | peak GB | d3rlpy's | "
        "other seconds | d3rlpy's",
        (
            [
                name,
                *(f"{side['rate']:.1f}" for side in sides),
                f"{ratios[name]:.1f}",
                f"{sides[0]['rate'] * PRODUCTS[name] * 2 * 256**3 / sides[0]['limit']:.0%}",
                *(f"{side['GB']:.2f}" for side in sides),
                *(f"{side['other']:.0f}" for side in sides),
            ]
            for name, sides in found.items()
        ),
    )


def quality(bench: Bench) -> None:
    found, python, count = timings(bench), trials.d3rlpy_python(bench.cache), bench.quality_steps
    runs = {
        (name, learner): (
            bench.start_few(trials.our_score, bench.paths[name], learner, count),
            bench.start_few(trials.their_score, bench.paths[name], learner, python, count),
        )
        for name in ("hopper-medium", "walker2d-medium")
        for learner in TRAINED
    }
    table(
        f"Scores after {count:,} steps",
        "set | learner | ours | d3rlpy | our seconds | d3rlpy's",
        (
            [
                *key,
                *(each(side, "score", 1) for side in sides),
                *(f"{side['other'] + count / side['rate']:.0f}" for side in found[key[1]]),
            ]
            for key, sides in runs.items()
        ),
    )


def race(bench: Bench) -> None:
    """Compares a default fit with d3rlpy, which trains for `bench.handicap` times as long.

    d3rlpy's start-up time is not counted against it.
    """
    found, python = timings(bench), trials.d3rlpy_python(bench.cache)
    ours = {name: trials.default_fit(bench.paths[name]) for name in SCORED_SETS if "mixed" in name}
    rows = []
    for name, own in ours.items():
        seconds = bench.handicap * own["seconds"]
        counts = [50 * round(seconds * found[at][1]["rate"] / 50) for at in TRAINED]
        theirs = [
            bench.pool.submit(trials.their_score, 0, bench.paths[name], learner, python, count)
            for learner, count in zip(TRAINED, counts, strict=True)
        ]
        rows.append((name, own, theirs))
    scores = {
        name: [own["seconds"], own["score"], *(run.result()["score"] for run in theirs)]
        for name, own, theirs in rows
    }
    scores["mean"] = list(map(mean, zip(*scores.values(), strict=True)))
    table(
        f"Default fit against d3rlpy with {bench.handicap:g} times the time",
        f"set | our seconds | ours | {' | '.join(TRAINED)}",
        ([name, *(f"{figure:.1f}" for figure in own)] for name, own in scores.items()),
    )


def scale(bench: Bench) -> None:
    """Times `cluster` on two sizes of hopper-mixed."""
    seconds = {}
    for size in (100_000, 1_000_000):
        path = mixture_of(bench, size)
        seconds[size] = [command_cost("cluster", path, cached=kept) for kept in (False, True, True)]
    table(
        "unbraid cluster, without --styles",
        "steps | seconds | with compiled code kept | peak GB",
        (
            [f"{size:,}", f"{cold['seconds']:.1f}", f"{warm['seconds']:.1f}", f"{cold['GB']:.2f}"]
            for size, (cold, _, warm) in seconds.items()
        ),
    )
    commands = [sys.executable, "-m", "unbraid", "--help"], [sys.executable, "-c", "import typer"]
    own, peer = (median(cost_of(each)["seconds"] for _ in range(9)) for each in commands)
    table("unbraid --help", "seconds | ÷ importing Typer", [[f"{own:.2f}", f"{own / peer:.1f}"]])


def mixture_of(bench: Bench, size: int) -> Path:
    """Returns the file of a hopper-mixed of that many steps, which may need several data seeds."""
    path, parts = bench.paths["hopper-mixed"].with_name(f"hopper-mixed-{size}.npz"), []
    if path.exists():
        return path
    for label, source in enumerate(("random", "sac", "cs285")):
        seed, left = bench.data_seed, size // 3
        while left > 0:
            folder = bench.cache / f"data-{seed}"
            folder.mkdir(exist_ok=True)
            arrays = cached_source("hopper", source, folder, seed)
            stops = np.flatnonzero(arrays["terminals"] | arrays["timeouts"]) + 1
            stops = stops[: np.searchsorted(stops, left) + 1]
            parts.append({key: values[: stops[-1]] for key, values in arrays.items()})
            parts[-1]["episode_label"] = np.full(len(stops), label)
            seed, left = seed + 1, left - stops[-1]
    save(path, {key: np.concatenate([part[key] for part in parts]) for key in parts[0]})
    return path


PARTS = (steps, quality, race, scale)
