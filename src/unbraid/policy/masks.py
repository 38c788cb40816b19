"""Legal-action masks, from the user's layout to a flag per logit."""

import numpy as np
from numpy.typing import ArrayLike

from unbraid.data.spaces import ActionSpace
from unbraid.errors import InputError


def encode_mask(space: ActionSpace, given: ArrayLike, rows: int) -> np.ndarray:
    """`given` has a flag per id from 0, or one per recorded id; a row for all, or for each."""
    if not space.choices:
        raise InputError("A mask needs discrete actions, but this policy's are continuous.")
    mask = np.atleast_2d(np.asarray(given))
    if mask.ndim != 2 or len(mask) not in (1, rows) or not np.isin(mask, (0, 1)).all():
        raise InputError(
            f"A mask must be flags (0 or 1), in one row or one per observation ({rows}); "
            f"this one has shape {np.shape(given)}."
        )
    sizes = space.output_sizes[2:]
    ids = next(iter(space.choices.values())).values
    if len(sizes) == 1 and min(ids) >= 0 and mask.shape[1] > max(ids):
        mask = mask[:, ids]
    if mask.shape[1] != sum(sizes):
        raise InputError(
            f"The mask has {mask.shape[1]} flags, but the actions are {space.describe()}."
        )
    for part in np.split(mask, np.cumsum(sizes)[:-1], axis=1):
        if not part.any(1).all():
            raise InputError("The mask allows none of the actions that the policy has learned.")
    return mask.astype(bool)
