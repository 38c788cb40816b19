"""Reads Godot RL Agents' recordings: a JSON list of [observations, actions] for each episode."""

import re
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from unbraid.data.log import Log
from unbraid.errors import InputError
from unbraid.io.joining import Episode, log_from_episodes
from unbraid.io.tables.text import BOM

NAME = "Godot RL Agents"
OPENING = re.compile(rb"(\s*\[){3}")
Rows = list[list[float | bool] | float | bool]


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(OPENING.match(file.read(1024).removeprefix(BOM)))


def read(path: Path) -> Log:
    try:
        episodes = msgspec.json.decode(path.read_bytes().removeprefix(BOM), type=list[msgspec.Raw])
    except msgspec.DecodeError as error:
        raise InputError(
            f"this Godot recording is cut short or damaged ({error}). Copy or record it again."
        ) from None
    log = log_from_episodes(_episode(i, content) for i, content in enumerate(episodes))
    return replace(log, never_one_hot=True)


def _episode(index: int, content: msgspec.Raw) -> Episode:
    try:
        observations, actions = msgspec.json.decode(content, type=tuple[Rows, Rows])
    except msgspec.DecodeError as error:
        raise InputError(
            f"episode {index} is not a list of observations and a list of actions, each with a "
            f"flat row of numbers per step ({error})."
        ) from None
    if len(observations) != len(actions) + 1:
        raise InputError(
            f"episode {index} has {len(observations)} observations and {len(actions)} actions. "
            "Godot records one more observation than actions."
        )
    # The recorder keeps only finished episodes, and does not mark truncated ones.
    arrays = _stack_rows(observations, index), _stack_rows(actions, index)
    return Episode(str(index), *arrays, rewards=None, terminated=True, has_final=True)


def _stack_rows(rows: Rows, episode: int) -> np.ndarray:
    widths = [len(row) if isinstance(row, list) else None for row in rows]
    if ragged := [step for step, width in enumerate(widths) if width != widths[0]]:
        raise InputError(
            f"episode {episode}, step {ragged[0]} has {widths[ragged[0]] or 'no list of'} values, "
            f"and the first has {widths[0] or 'no list'}. All rows must be equally long."
        )
    return np.array(rows, float)
