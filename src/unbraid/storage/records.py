"""`metrics.jsonl`: what the stages recorded as they ran."""

import json
from pathlib import Path
from typing import Any

from unbraid.errors import InputError

NAME = "metrics.jsonl"


def encode_records(records: list[dict[str, Any]]) -> bytes:
    return "".join(f"{json.dumps(each)}\n" for each in records).encode()


def loss_curves(records: list[dict[str, Any]]) -> dict[str, list[tuple[int, float]]]:
    """Each stage's steps and losses. The steps of a stage's rounds are counted on."""
    curves: dict[str, list[tuple[int, float]]] = {}
    latest: dict[str, int] = {}
    for record in records:
        if "loss" in record:
            stage, step = str(record["stage"]), int(record["step"])
            curve, before = curves.setdefault(stage, []), latest.get(stage, 0)
            taken = step - before if step > before else step
            curve.append(((curve[-1][0] if curve else 0) + taken, float(record["loss"])))
            latest[stage] = step
    return curves


def read_loss_curves(folder: Path) -> dict[str, list[tuple[int, float]]]:
    try:
        return loss_curves(list(map(json.loads, (folder / NAME).read_bytes().splitlines())))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: {NAME} is damaged ({error!r}). Copy the run again.") from None
