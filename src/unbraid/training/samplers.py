"""Which rows a batch is made of. A row's weight is how often it is drawn."""

from collections.abc import Callable

import numpy as np

from unbraid.data.trajectories import Trajectories

RUN_BYTES = 2**15
LONGEST_RUN = 64
WEIGHED_AT_ONCE = 2**12  # Runs.
Weights = Callable[[np.ndarray], np.ndarray]  # Of some rows.


class Runs:
    """For a log on disk: runs of consecutive rows, drawn by their weight, and shuffled together."""

    def __init__(self, count: int, length: int, weights: Weights) -> None:
        self._count, self._length, self._weights = count, length, weights
        runs = np.arange(-(-count // length))
        blocks = np.split(runs, range(WEIGHED_AT_ONCE, len(runs), WEIGHED_AT_ONCE))
        self._marks = np.concatenate([self._weighed(each).sum(1) for each in blocks]).cumsum()

    def drawn(self, rng: np.random.Generator, size: int) -> np.ndarray:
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


Draws = np.ndarray | Runs  # An array's entries are row numbers, all equally likely.


def draws_by(data: Trajectories, weights: Weights | None = None) -> Draws:
    if data.fits:
        rows = np.arange(data.steps)
        return rows if weights is None else draw_table(weights(rows))
    length = int(np.clip(RUN_BYTES // data.row_bytes, 1, LONGEST_RUN))
    return Runs(data.steps, length, weights or np.ones_like)


def draws_among_acted(data: Trajectories, styles_at: Weights) -> Draws:
    """By the sum of the styles' weights."""
    return draws_by(data, lambda rows: styles_at(rows).sum(1) * data.acted[rows])


def drawn(draws: Draws, rng: np.random.Generator, size: int) -> np.ndarray:
    if isinstance(draws, Runs):
        return draws.drawn(rng, size)
    return draws[rng.integers(len(draws), size=size)]


def draw_table(weights: np.ndarray) -> np.ndarray:
    """Row numbers, each as often as its weight says, to within one (systematic resampling)."""
    size = max(4 * len(weights), 2**16)
    marks = np.cumsum(weights, dtype=float)
    counts = np.diff(np.round(marks * (size / marks[-1])).astype(np.int64), prepend=0)
    return np.repeat(np.arange(len(weights), dtype=np.int32), counts)
