"""Legal-action masks, from the user's layout to a flag per logit."""

from dataclasses import replace
from typing import Any

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.data.fields import stack_columns
from unbraid.data.log import Log
from unbraid.data.stores.array_store import blocks_of, current_store
from unbraid.errors import InputError, abridged


def encode_mask(space: ActionSpace, given: Any, rows: int) -> np.ndarray:
    """For `act`: flags in one row for all or in one for each, or a list of the legal words."""
    mask = np.atleast_2d(np.asarray(sorted(given) if isinstance(given, set) else given))
    if mask.dtype.kind == "U" and len(space.discrete) == 1:
        (choice,) = space.discrete.values()
        mask = np.isin([choice.offered or choice.values], mask)
    if mask.ndim != 2 or len(mask) not in (1, rows) or not np.isin(mask, (0, 1)).all():
        raise InputError(
            f"A mask must be flags (0 or 1), in one row or one per observation ({rows}); "
            f"this one has shape {np.shape(given)}."
        )
    legal = mask.astype(bool)[:, mask_indices(space, mask.shape[1])]
    for part in np.split(legal, np.cumsum(space.output_sizes[2:])[:-1], axis=1):
        if not part.any(1).all():
            raise InputError("The mask allows none of the actions that the policy has learned.")
    return legal


def with_whole_masks(space: ActionSpace, log: Log) -> Log:
    """Unity masks only its branches, and its amounts may be taken for choices too."""
    amounts = log.engine.continuous if log.engine else 0
    free = sum(len(choice.values) for at, choice in space.discrete.items() if at < amounts)
    if log.masks is None or not free:
        return log
    return replace(log, masks=stack_columns([np.broadcast_to(True, (log.steps, free)), log.masks]))


def recorded_masks(space: ActionSpace, log: Log, encoded: np.ndarray) -> np.ndarray:
    """[step, logit]; no columns where the log has no masks."""
    if log.masks is None:
        return np.zeros((log.steps, 0), bool)
    if log.mask_names and not all(choice.offered for choice in space.discrete.values()):
        raise InputError(
            f"the mask's columns are for {abridged(log.mask_names)}, but the actions are "
            f"{space.describe()}. Give each action a column, or pass --column NAME=ignore."
        )
    masks, places = log.masks, mask_indices(space, log.masks.shape[1])
    legal = current_store().from_blocks(log.steps, lambda block: masks[block][:, places])
    first = 0
    for at, choice in space.discrete.items():
        forbidden = np.empty(log.steps, bool)
        for block in blocks_of(legal):
            chosen = first + encoded[block, at, None].astype(int)
            forbidden[block] = ~np.take_along_axis(legal[block], chosen, 1)[:, 0]
        if log.action_known is not None:
            forbidden &= log.action_known
        if forbidden.any():
            row = int(forbidden.argmax())
            value = choice.values[int(encoded[row, at])]
            raise InputError(
                f"{choice.name} is {value!r} at {log.place_of(row)}, but the mask forbids it "
                f"({forbidden.sum()} rows are so). A mask must be true where an action is legal, "
                "in the row in which the action is chosen."
            )
        first += len(choice.values)
    return legal


def mask_indices(space: ActionSpace, width: int) -> np.ndarray:
    """Where each logit's flag stands in a mask of `width` flags, the choices one after another."""
    choices = list(space.discrete.values())
    if not choices:
        raise InputError(
            "A mask needs discrete actions, but these are continuous. Leave the mask out, or "
            "pass --action-kind discrete."
        )
    layouts: list[list[Any]] = [[choice.offered or choice.values for choice in choices]]
    if not any(choice.has_strings or int(choice.values[0]) < 0 for choice in choices):
        sizes = [int(choice.values[-1]) + 1 for choice in choices]
        layouts.append([range(size) for size in sizes])
        if len(choices) == 1 and width > sizes[0]:
            layouts.append([range(width)])
    layouts.append([choice.values for choice in choices])
    for layout in layouts:
        if sum(map(len, layout)) == width:
            starts = np.cumsum([0, *map(len, layout)])
            return np.array(
                [
                    start + ids.index(value)
                    for start, ids, choice in zip(starts[:-1], layout, choices, strict=True)
                    for value in choice.values
                ]
            )
    raise InputError(
        f"The mask has {width} flags, but the actions are {space.describe()}. "
        "It needs a flag for each id."
    )
