"""Which rows a batch is made of. A row's weight is how often it is drawn."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories

BLOCK_BYTES = 2**15
MAX_BLOCK_ROWS = 64
WEIGHED_AT_ONCE = 2**12  # Runs.
Weights = Callable[[np.ndarray], np.ndarray]  # Of some rows.


class BlockSampler:
    """For a log on disk: runs of consecutive rows, drawn by their weight, and shuffled together."""

    def __init__(self, count: int, length: int, weights: Weights) -> None:
        self._count, self._length, self._weights = count, length, weights
        runs = np.arange(-(-count // length))
        blocks = np.split(runs, range(WEIGHED_AT_ONCE, len(runs), WEIGHED_AT_ONCE))
        self._marks = np.concatenate([self._weighed(each).sum(1) for each in blocks]).cumsum()

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        points = self._marks[-1] * rng.random(-(-size // self._length))
        runs = np.searchsorted(self._marks, points, "right")
        marks = self._weighed(runs).cumsum(1)
        points = marks[:, -1:] * (rng.random((len(runs), 1)) + np.arange(self._length))
        within = (self._length * marks[:, None, :-1] <= points[..., None]).sum(-1)
        return rng.permutation((self._length * runs[:, None] + within).ravel())[:size]

    def _weighed(self, runs: np.ndarray) -> np.ndarray:
        rows = self._length * runs[:, None] + np.arange(self._length)
        weights = self._weights(np.minimum(rows, self._count - 1).ravel())
        return weights.reshape(rows.shape).astype(float) * (rows < self._count)


Sampler = np.ndarray | BlockSampler  # An array's entries are row numbers, all equally likely.


def step_sampler(data: Trajectories, weights: Weights | None = None) -> Sampler:
    if data.steps <= data.chunk_rows:
        rows = np.arange(data.steps)
        return rows if weights is None else resampling_table(weights(rows))
    space = data.observation_space
    row_bytes = 3 * space.numbers + space.width + 4 * len(data.action_space.columns)
    length = int(np.clip(BLOCK_BYTES // row_bytes, 1, MAX_BLOCK_ROWS))
    return BlockSampler(data.steps, length, weights or np.ones_like)


def style_sampler(data: Trajectories, styles_at: Weights) -> Sampler:
    """By the sum of the styles' weights."""
    return step_sampler(data, lambda rows: styles_at(rows).sum(1) * data.action_known[rows])


def sample_rows(sampler: Sampler, rng: np.random.Generator, size: int) -> np.ndarray:
    if isinstance(sampler, BlockSampler):
        return sampler.sample(rng, size)
    return sampler[rng.integers(len(sampler), size=size)]


def resampling_table(weights: np.ndarray) -> np.ndarray:
    """Row numbers, each as often as its weight says, to within one (systematic resampling)."""
    size = max(4 * len(weights), 2**16)
    marks = np.cumsum(weights, dtype=float)
    counts = np.diff(np.round(marks * (size / marks[-1])).astype(np.int64), prepend=0)
    return np.repeat(np.arange(len(weights), dtype=np.int32), counts)


def sample_styles(weights: np.ndarray, key: Array) -> Array:
    """One style for each row, one-hot. In expectation it equals the weighted sum over styles."""
    cumulative = jnp.cumsum(weights, axis=1)
    point = jax.random.uniform(key, (len(weights), 1)) * cumulative[:, -1:]
    return jax.nn.one_hot((cumulative[:, :-1] <= point).sum(1), weights.shape[1])
