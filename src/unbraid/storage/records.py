"""`metrics.jsonl`: what the stages recorded as they ran."""

import json
from pathlib import Path
from typing import Any

from unbraid.errors import InputError

NAME = "metrics.jsonl"


def encode_records(records: list[dict[str, Any]]) -> bytes:
    return "".join(f"{json.dumps(each)}\n" for each in records).encode()


class StepCounter:
    """Counts each stage's steps on through its rounds, or its records where they have no step."""

    def __init__(self) -> None:
        self._stages: dict[str, tuple[int, int]] = {}  # The last record's step, and the total.

    def step_of(self, record: dict[str, Any]) -> int:
        stage, step = str(record["stage"]), int(record.get("step", 1))
        before, total = self._stages.get(stage, (0, 0))
        self._stages[stage] = step, total + (step - before if step > before else step)
        return self._stages[stage][1]


def loss_curves(records: list[dict[str, Any]]) -> dict[str, list[tuple[int, float]]]:
    """Each stage's steps and losses."""
    curves: dict[str, list[tuple[int, float]]] = {}
    counter = StepCounter()
    for record in records:
        if "loss" in record:
            point = counter.step_of(record), float(record["loss"])
            curves.setdefault(str(record["stage"]), []).append(point)
    return curves


def read_loss_curves(folder: Path) -> dict[str, list[tuple[int, float]]]:
    try:
        return loss_curves(list(map(json.loads, (folder / NAME).read_bytes().splitlines())))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: {NAME} is damaged ({error!r}). Copy the run again.") from None
