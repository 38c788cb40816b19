"""Index arithmetic for ragged arrays, in which consecutive rows form runs of given `lengths`."""

import numpy as np


def ragged_starts(lengths: np.ndarray) -> np.ndarray:
    return lengths.cumsum() - lengths


def ragged_arange(lengths: np.ndarray) -> np.ndarray:
    """Returns each row's position within its run."""
    return np.arange(lengths.sum()) - np.repeat(ragged_starts(lengths), lengths)


def ragged_sum(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the sum of each run. No run may be empty."""
    return np.add.reduceat(values, ragged_starts(lengths))


def ragged_split(lengths: np.ndarray, max_length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts the runs into pieces, and returns each piece's run, offset and length."""
    counts = -(-lengths // max_length)
    runs, offsets = np.repeat(np.arange(len(lengths)), counts), max_length * ragged_arange(counts)
    return runs, offsets, np.minimum(lengths[runs] - offsets, max_length)


def max_rows_per_episode(lengths: np.ndarray, budget: int, minimum: int) -> int:
    """Returns the largest cap on each episode's rows that keeps their total within `budget`."""
    ordered = np.sort(lengths)
    caps = (budget - ragged_starts(ordered)) // np.arange(len(ordered), 0, -1)
    return int(max(np.minimum(caps, ordered).max(), minimum))


def stratified_folds(labels: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a random fold for each episode, with every label spread evenly over the folds."""
    order = np.lexsort((rng.random(len(labels)), labels))
    return np.argsort(order) % folds
