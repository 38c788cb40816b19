"""Which action, and which of its ids, each of a table's mask columns stands for."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from unbraid.data.fields import Field, is_whole, side_by_side
from unbraid.data.roles import key_of
from unbraid.errors import InputError, abridged
from unbraid.io.tables import cells

MASK_PREFIX = re.compile(r"^(actions?_?masks?|legal_?actions?|valid_?actions?|mask|legal|can)_?")
ACTION_PREFIX = re.compile(r"^(actions?|acts?)_")


def masks_of(
    table: pa.Table, names: list[str], actions: list[Field]
) -> tuple[np.ndarray | None, list[Field], tuple[str, ...]]:
    """The flags, the actions with the ids that those are for, and the columns matched by name."""
    if not names:
        return None, actions, ()
    flags = {name: cells.flags_of(name, table[name]) for name in names}
    endings = {name: MASK_PREFIX.sub("", key_of(name)) for name in names}
    choices = [each for each in actions if is_whole(each.values)]
    owned = [_own(each, endings) for each in choices] if len(choices) > 1 else [endings]
    if sorted(name for own in owned for name in own) != sorted(names):
        if len(names) > 1 and not all(map(str.isdecimal, endings.values())):
            raise InputError(
                f"it is not clear which action each mask is for: {abridged(names)}. Name them as "
                "mask_move_left goes with action_move."
            )
        owned = [dict.fromkeys(names, "")]
    ordered = side_by_side([flags[name] for own in owned for name in own])
    ids = [_ids(each, own) for each, own in zip(choices, owned, strict=False)]
    if not choices or not all(ids) or ordered.shape[1] != len(names):
        if any(each.words for each in actions):
            raise InputError(
                "the actions are words, so the mask needs a column for each, such as legal_jump. "
                f"It has: {abridged(names)}."
            )
        return ordered, actions, ()
    named = {each.name: replace(each, ids=(own,)) for each, own in zip(choices, ids, strict=True)}
    return ordered, [named.get(each.name, each) for each in actions], tuple(names)


def _own(action: Field, endings: dict[str, str]) -> dict[str, str]:
    stem = ACTION_PREFIX.sub("", key_of(action.name))
    found = {name: re.fullmatch(rf"(action_)?{stem}(_(.+))?", end) for name, end in endings.items()}
    return {name: match[3] or "" for name, match in found.items() if match}


def _ids(action: Field, endings: dict[str, str]) -> tuple[int | str, ...]:
    """Empty where the columns' names do not give them."""
    if action.table.shape[1] > 1 or not all(endings.values()):
        return ()
    if action.words:
        spellings = {key_of(word): word for word in action.words}
        return tuple(spellings.get(ending, ending) for ending in endings.values())
    return tuple(map(int, endings.values())) if all(map(str.isdecimal, endings.values())) else ()
