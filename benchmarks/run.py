"""Builds the locomotion sets, and prints the tables of docs/benchmarks.md."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import bot_parts
import curation_parts
import integration_parts
import judging_parts
import lower_bound_parts
import peer_parts
import people_parts
import release_parts
import scaling_parts
import sorl_parts
import sorl_tables
import switching_parts
import vq_parts
from harness import Bench
from locomotion_sets import SETS

MODULES = (
    sorl_parts,
    people_parts,
    bot_parts,
    curation_parts,
    vq_parts,
    lower_bound_parts,
    judging_parts,
    sorl_tables,
    peer_parts,
    release_parts,
    scaling_parts,
    switching_parts,
    integration_parts,
)
PARTS = {part.__name__: part for module in MODULES for part in module.PARTS}


def take_a_core(cores: "multiprocessing.Queue[int]") -> None:
    # Small networks gain little from a second thread, so each core runs a trial of its own.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS, help="the locomotion sets")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data-seed", type=int, default=1, help="seed 0 was used for tuning")
    parser.add_argument("--handicap", type=float, default=10, help="d3rlpy's time ÷ Unbraid's")
    parser.add_argument("--quality-steps", type=int, default=50_000, help="a multiple of 50")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / "cache")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("spawn")
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(2)
    cores = context.Queue()
    for core in usable:
        cores.put(core)
    with ProcessPoolExecutor(len(usable), context, take_a_core, (cores,)) as pool:
        choices = options.data_seed, options.seeds, options.sets, options.handicap
        bench = Bench(pool, options.cache, *choices, options.quality_steps)
        for part in options.parts:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
