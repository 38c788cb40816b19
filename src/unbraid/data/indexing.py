"""Arithmetic on the rows of a log, in which each episode is a run of consecutive rows."""

import numpy as np

from unbraid.data.trajectories import Trajectories


def evenly_spaced_rows(
    data: Trajectories, episodes: np.ndarray, most: int, opening: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` rows of each episode, spread over its length; and how many each gave.

    The first `opening` steps, which must be fewer than `most`, are always among them.
    """
    lengths = data.lengths[episodes]
    counts = np.minimum(lengths, most)
    position = ragged_arange(counts)
    stride = np.where(lengths > most, (lengths - opening) / (most - opening), 1)
    # An even stride could fall in step with a gait; the golden ratio's jitter cannot.
    jitter = position * 0.6180339887 % 1
    later = opening + ((position - opening + jitter) * np.repeat(stride, counts)).astype(int)
    steps = np.where(position < opening, position, later)
    return np.repeat(data.starts[episodes], counts) + steps, counts


def ragged_arange(counts: np.ndarray) -> np.ndarray:
    """For runs of rows of these sizes, each row's place within its run."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def ragged_sum(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The total of each run of rows. No run may be empty."""
    return np.add.reduceat(values, counts.cumsum() - counts)


def max_rows_per_episode(lengths: np.ndarray, budget: int, at_least: int) -> int:
    """The largest cap on rows per episode that keeps all of them within `budget`."""
    ordered = np.sort(lengths)
    caps = (budget - (ordered.cumsum() - ordered)) // np.arange(len(ordered), 0, -1)
    return int(max(np.minimum(caps, ordered).max(), at_least))


def stratified_folds(labels: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each episode, dealt like cards so that every cluster is spread over them."""
    order = np.lexsort((rng.random(len(labels)), labels))
    return np.argsort(order) % folds
