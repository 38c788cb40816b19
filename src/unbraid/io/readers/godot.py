"""Godot RL Agents' recordings: a JSON list of episodes, each its observations and its actions."""

import re
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from unbraid.data.log import Log
from unbraid.errors import InputError
from unbraid.io.readers.episodes import Episode, log_from_episodes
from unbraid.io.tables.json_lines import BOM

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
            f"this recording of Godot's is cut short or damaged ({error}). Copy or record it again."
        ) from None
    log = log_from_episodes(_episode(at, content) for at, content in enumerate(episodes))
    return replace(log, never_one_hot=True)


def _episode(at: int, content: msgspec.Raw) -> Episode:
    try:
        seen, done = msgspec.json.decode(content, type=tuple[Rows, Rows])
    except msgspec.DecodeError as error:
        raise InputError(
            f"episode {at} is not a list of observations and one of actions, each with a flat row "
            f"of numbers for a step ({error})."
        ) from None
    if len(seen) != len(done) + 1:
        raise InputError(
            f"episode {at} has {len(seen)} observations and {len(done)} actions. Godot records "
            "one more observation than actions."
        )
    # The recorder keeps only finished episodes, and does not say which a clock ended.
    return Episode(str(at), _table(seen, at), _table(done, at), None, True, has_final=True)


def _table(rows: Rows, episode: int) -> np.ndarray:
    widths = [len(row) if isinstance(row, list) else None for row in rows]
    if odd := [at for at, width in enumerate(widths) if width != widths[0]]:
        raise InputError(
            f"episode {episode}, step {odd[0]} has a row of {widths[odd[0]] or 'no list of'} "
            f"values, and the first has {widths[0] or 'no list'}. Every row needs as many."
        )
    return np.array(rows, float)
