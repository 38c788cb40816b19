"""Running an image encoder over a log, so that later stages see features in place of pixels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unbraid.data.image_encoder import ImageEncoder
from unbraid.data.normaliser import Normaliser
from unbraid.data.stores.history import HistoryStack
from unbraid.data.stores.shards import Shard
from unbraid.data.trajectories import Trajectories

BLOCK_ROWS = 512


def encode_images(
    data: Trajectories, encoder: Normaliser, advance: Callable[[int], None] = lambda _: None
) -> Trajectories:
    """The log with `encoder`'s states. Each process encodes the frames that it holds."""
    if not isinstance(encoder, ImageEncoder) or vars(data).get("normaliser") is encoder:
        return data
    frames, local = data.arrays.frames.rows, data.arrays.alone()
    first, count = (
        (frames.first, len(frames.own)) if isinstance(frames, Shard) else (0, len(frames))
    )
    states = data.store.empty((count, len(encoder.mean)), np.float32)
    for start in range(0, count, BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, count))
        states[rows] = encoder.states(local.numbers[first + rows], local.frames[first + rows])
        advance(len(rows))
    advance(len(frames) - count)
    stored = replace(frames, own=states) if isinstance(frames, Shard) else states
    arrays = data.arrays._replace(states=HistoryStack(stored, data.arrays.frames.starts))
    return data.replace(normaliser=encoder, arrays=arrays)


def states_for(normaliser: Normaliser, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    """The states as a policy with `normaliser` sees them. It may have its own image encoder."""
    if normaliser is data.normaliser or not isinstance(normaliser, ImageEncoder):
        return data.states(rows)
    blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
    numbers, frames = data.arrays.numbers, data.arrays.frames
    return np.vstack([normaliser.states(numbers[block], frames[block]) for block in blocks])
