"""A variant of the encoder of `vq` that reads each episode from its start, as in its paper."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.clustering.vq.autoencoder import (
    PREFIXES_PER_WINDOW,
    WINDOW,
    AutoencoderStep,
    Encoder,
    SequenceBuffer,
    encoder_inputs,
)
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
from unbraid.models import s5
from unbraid.models.s5 import linear_scan
from unbraid.training.loop import MAP_ROWS, batched_map

# The S5 layer starts with a memory of up to 2,000 steps, where the product's has up to 100.
LONG_MEMORY = {"MIN_TIME_STEP": 0.001, "MAX_TIME_STEP": 0.1}


@dataclass(frozen=True)
class WholeEpisodeStep(AutoencoderStep):
    def sample_prefixes(
        self, buffer: SequenceBuffer, batch: Array, key: Array
    ) -> tuple[Array, Callable[[Encoder], Array]]:
        """Packs random episodes into as many rows as the batch's windows would have."""
        episode_key, end_key = jax.random.split(key)
        times = jnp.arange(len(batch) * WINDOW)
        episodes = jax.random.randint(episode_key, times.shape, 0, len(buffer.lengths))
        lengths = buffer.lengths[episodes]
        slots = jnp.searchsorted(lengths.cumsum(), times, "right")
        offsets = times - (lengths.cumsum() - lengths)[slots]
        rows = buffer.starts[episodes[slots]] + offsets
        ends = jax.random.randint(end_key, (len(batch) * PREFIXES_PER_WINDOW,), 0, len(times))
        within = (slots == slots[ends, None]) & (times <= ends[:, None])

        def encode(encoder: Encoder) -> Array:
            return within @ _encode(encoder, buffer.inputs[rows], offsets == 0)

        return episodes[slots[ends]], encode


def encode_whole(encoder: Encoder, data: Trajectories, rewards: Normaliser | None) -> np.ndarray:
    """Pads the log so that no episode straddles two blocks. An episode must fit in one."""
    starts, end = np.zeros(data.episodes, int), 0
    for episode, length in enumerate(data.lengths):
        room = -end % MAP_ROWS
        starts[episode] = end if length <= room else end + room
        end = starts[episode] + length
    places = np.arange(data.steps) + data.per_step(starts - data.starts)
    rows, firsts = np.zeros(end, int), np.zeros(end, bool)
    rows[places], firsts[starts] = np.arange(data.steps), True
    outputs = batched_map(partial(_encode, encoder), encoder_inputs(data, rewards)[rows], firsts)
    return np.add.reduceat(outputs[places], data.starts)


@jax.jit
def _encode(encoder: Encoder, rows: Array, firsts: Array) -> Array:
    with patch.object(s5, "linear_scan", _long_scan):
        return encoder(rows[:, None], firsts[:, None])[:, 0]


def _long_scan(decays: Array, inputs: Array) -> Array:
    """Scans all windows at once, and then adds what each inherits from the windows before it."""
    shape = inputs.shape
    decays, inputs = (x.reshape(-1, WINDOW, shape[-1]).swapaxes(0, 1) for x in (decays, inputs))
    states = linear_scan(decays, inputs)
    kept = linear_scan(decays, jnp.zeros_like(decays).at[0].set(decays[0]))
    inherited = jnp.roll(linear_scan(kept[-1], states[-1]), 1, 0).at[0].set(0)
    return (states + kept * inherited).swapaxes(0, 1).reshape(shape)
