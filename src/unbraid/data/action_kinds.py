"""Deciding whether actions are ids or amounts."""

import numpy as np

from unbraid.data.log import Log
from unbraid.data.spaces import ActionSpace
from unbraid.errors import InputError

# Whole numbers that take more values than this are more likely a rounded amount than ids.
MOST_GUESSED_IDS = 64
MOST_IDS = 4096


def action_space_of(log: Log, override: str | None) -> tuple[ActionSpace, list[str]]:
    """The space, and a note if it was guessed. `override` wins, then what the file declares."""
    if override not in (None, "continuous", "discrete"):
        raise InputError(f"The action kind must be continuous or discrete, not {override!r}.")
    table = log.actions.reshape(len(log.actions), -1)
    fractional = (table != np.round(table)).any(1) if table.dtype.kind == "f" else np.zeros(1, bool)
    kind = override or log.declared_kind
    notes: list[str] = []
    if kind == "continuous" or (kind is None and fractional.any()):
        return ActionSpace.of(log.actions, discrete=False), notes
    if fractional.any():
        raise InputError(
            f"Discrete actions must be whole numbers, but are not at "
            f"{log.place_of(int(fractional.argmax()))}. Pass --action-kind continuous."
        )
    count = max(len(np.unique(column)) for column in table.T)
    if kind is None:
        guesses = ("discrete", "continuous")
        kind, other = guesses if count <= MOST_GUESSED_IDS else guesses[::-1]
        notes.append(
            f"Actions are taken as {kind}: they are whole numbers with {count} distinct values. "
            f"Override with --action-kind {other}."
        )
    if kind == "discrete" and count > MOST_IDS:
        raise InputError(
            f"Actions take {count} distinct values, and the limit for ids is {MOST_IDS}. "
            "Pass --action-kind continuous."
        )
    return ActionSpace.of(log.actions, discrete=kind == "discrete"), notes
