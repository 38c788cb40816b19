"""Sampling the rows of a batch, in proportion to their weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories
from unbraid.models.policy_model import Weights

BLOCK_BYTES = 2**15
MAX_BLOCK_ROWS = 64
BLOCKS_PER_CHUNK = 2**12


class BlockSampler:
    """Samples blocks of consecutive rows and shuffles them, which is fast for a log on disk."""

    def __init__(self, count: int, length: int, weights: Weights, spacing: int = 1) -> None:
        """Only one in `spacing` of the sampled rows is kept, so that sequences rarely overlap."""
        self._count, self._length, self._weights = count, length, weights
        self._spacing = min(spacing, length)
        blocks = np.arange(-(-count // length))
        chunks = np.split(blocks, range(BLOCKS_PER_CHUNK, len(blocks), BLOCKS_PER_CHUNK))
        self._cdf = np.concatenate([self._row_weights(chunk).sum(1) for chunk in chunks]).cumsum()

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        points = self._cdf[-1] * rng.random(-(-size * self._spacing // self._length))
        blocks = np.searchsorted(self._cdf, points, "right")
        cdf = self._row_weights(blocks).cumsum(1)
        points = cdf[:, -1:] * (rng.random((len(blocks), 1)) + np.arange(self._length))
        offsets = (self._length * cdf[:, None, :-1] <= points[..., None]).sum(-1)
        return rng.permutation((self._length * blocks[:, None] + offsets).ravel())[:size]

    def _row_weights(self, blocks: np.ndarray) -> np.ndarray:
        rows = self._length * blocks[:, None] + np.arange(self._length)
        weights = self._weights(np.minimum(rows, self._count - 1).ravel())
        return weights.reshape(rows.shape).astype(float) * (rows < self._count)


Sampler = np.ndarray | BlockSampler  # An array's entries are row numbers, all equally likely.


def step_sampler(data: Trajectories, weights: Weights | None = None, spacing: int = 1) -> Sampler:
    if data.steps <= data.chunk_rows:
        rows = np.arange(data.steps)
        return rows if weights is None else resampling_table(weights(rows))
    space = data.observation_space
    row_bytes = 3 * space.numbers + space.width + 4 * len(data.action_space.columns)
    length = int(np.clip(BLOCK_BYTES // row_bytes, 1, MAX_BLOCK_ROWS))
    return BlockSampler(data.steps, length, weights or np.ones_like, spacing)


def style_sampler(data: Trajectories, styles_at: Weights) -> Sampler:
    """Samples the steps whose action is known, by the sum of the styles' weights."""
    return step_sampler(data, lambda rows: styles_at(rows).sum(1) * data.action_known[rows])


def sample_rows(sampler: Sampler, rng: np.random.Generator, size: int) -> np.ndarray:
    if isinstance(sampler, BlockSampler):
        return sampler.sample(rng, size)
    return sampler[rng.integers(len(sampler), size=size)]


def resampling_table(weights: np.ndarray) -> np.ndarray:
    """Repeats each row number in proportion to its weight (systematic resampling)."""
    size = max(4 * len(weights), 2**16)
    cdf = np.cumsum(weights, dtype=float)
    counts = np.diff(np.round(cdf * (size / cdf[-1])).astype(np.int64), prepend=0)
    return np.repeat(np.arange(len(weights), dtype=np.int32), counts)


def sample_styles(weights: np.ndarray, key: Array) -> Array:
    """Samples a one-hot style for each row. One forward pass then estimates the sum over styles."""
    cdf = jnp.cumsum(weights, axis=1)
    point = jax.random.uniform(key, (len(weights), 1)) * cdf[:, -1:]
    return jax.nn.one_hot((cdf[:, :-1] <= point).sum(1), weights.shape[1])
