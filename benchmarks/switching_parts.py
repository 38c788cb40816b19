"""Prints the tables on the method `switching`, the tracker, blends and the `switch` policy."""

import switching_trials as trials
from harness import Bench, each, table, values
from locomotion_sets import SETS, SWITCHING_SETS, build_set
from trials import command_cost

ENDLESS = "halfcheetah-endless"
CLONED = ("hopper-switching", "halfcheetah-switching")


def _path(bench: Bench, name: str) -> object:
    return build_set(name, bench.cache, bench.data_seed)


def switches(bench: Bench) -> None:
    paths = {name: _path(bench, name) for name in SWITCHING_SETS} | {"grid-switching": None}
    runs = {n: bench.start_few(trials.placed, at, bench.data_seed) for n, at in paths.items()}
    keys = ("ARI", "oracle", "placed", "real")
    rows = (
        [name, each(own, "count", 0), *(each(own, key, 3) for key in keys)]
        for name, own in runs.items()
    )
    header = "set | styles found | ARI | true policies' | switches placed | placed ones real"
    table("Switches, without --styles", header, rows)


def switching_policies(bench: Bench) -> None:
    paths = {name: _path(bench, name) for name in CLONED} | {"grid-switching": None}
    runs = {n: bench.start_few(trials.segmented, at, bench.data_seed) for n, at in paths.items()}
    rows = (
        [name, source, each(own, f"switching {at}", 2), each(own, f"em {at}", 2)]
        for name, own in runs.items()
        for at, source in enumerate(SWITCHING_SETS.get(name, ("hunter", "collector")))
    )
    table("Held-out log-likelihood of each source", "set | source | switching | em", rows)


def no_switches(bench: Bench) -> None:
    names = [name for name in SETS if name.endswith("-mixed")]
    runs = {name: bench.start_few(trials.steady, _path(bench, name)) for name in names}
    rows = (
        [name, each(own, "count", 0), each(own, "whole", 3), each(own, "ARI", 3)]
        for name, own in runs.items()
    )
    table("Without switches", "set | styles found | episodes of one segment | ARI", rows)


def tracker(bench: Bench) -> None:
    runs = bench.start_few(trials.tracked, _path(bench, "hopper-five"))
    row = [each(runs, key, 3) for key in ("start", "middle", "ms")]
    table("The tracker on hopper-five", "right, from the start | from the middle | ms", [row])


def bots(bench: Bench) -> None:
    routes, dials = bench.start_few(trials.switch_bot), bench.start_few(trials.dial)
    row = [each(routes, key, 0) for key in ("0", "1", "switch")]
    table("Navigation", "style 0 | style 1 | switch", [row])
    rows = (
        [manner, seed, *(f"{values(dials, f'{manner} {at}')[seed]:.2f}" for at in trials.DIAL)]
        for manner in ("greedy", "sampled")
        for seed in range(len(dials))
    )
    header = " | ".join(["manner", "seed", *map(str, trials.DIAL)])
    table("Shooting reward, by the hunter's weight", header, rows)


def switching_speed(bench: Bench) -> None:
    def row(name: str) -> list[object]:
        em, ours = (
            [
                command_cost("cluster", _path(bench, name), "--method", method, "--seed", seed)
                for seed in range(min(bench.seeds, 3))
            ]
            for method in ("em", "switching")
        )
        seconds = [[cost["seconds"] for cost in own] for own in (em, ours)]
        ratios = ", ".join(f"{b / a:.2f}" for a, b in zip(*seconds, strict=True))
        return [name, *(", ".join(f"{s:.0f}" for s in own) for own in seconds), ratios]

    names = ("hopper-switching", "hopper-mixed", ENDLESS)
    table("Seconds of unbraid cluster", "set | em | switching | ratio", map(row, names))


PARTS = (switches, switching_policies, no_switches, tracker, bots, switching_speed)
