"""Prints the tables on policies that are trained on people's logs, beside those of the kind mlp."""

import bot_trials as trials
from bot_trials import SKILLS
from harness import Bench, each, table

from unbraid.envs.arena import STYLES

COSTS = {"seconds": 0, "NumPy ms": 2, "ONNX ms": 2, "ONNX error": 5}


def demonstrations(bench: Bench) -> None:
    digits = {"styles": 0, "highest reward": 3, "success": 2, "routes": 0} | COSTS
    runs = {
        f"{trial.__name__}, {policy or 'default'}": bench.start_few(trial, policy)
        for trial in (trials.pusht, trials.avoiding)
        for policy in (None, "mlp")
    }
    rows = ([name, *(each(own, *item) for item in digits.items())] for name, own in runs.items())
    table("Robot demonstrations", f"log | {' | '.join(digits)}", rows)


def likeness(bench: Bench) -> None:
    options = {"by player": ("player",), "by match": (None,), "mlp, by player": ("player", "mlp")}
    digits = {"hold": 1, "taps": 3, "return": 1} | {f"return {skill}": 1 for skill in SKILLS}
    digits |= {"told apart": 2} | {f"own style {skill}": 2 for skill in SKILLS}
    runs = {
        name: bench.start_few(trials.people, bench.data_seed, *x) for name, x in options.items()
    }
    for name, own in runs.items():
        rows = (
            [f"{style}: {side}", *(each(own, f"{style} {prefix}{k}", n) for k, n in digits.items())]
            for style in STYLES
            for side, prefix in (("players", "their "), ("policy", ""))
        )
        table(f"The people game, {name}", f"style | {' | '.join(digits)}", rows)
        table("Its costs", " | ".join(COSTS), [[each(own, *item) for item in COSTS.items()]])


PARTS = (demonstrations, likeness)
