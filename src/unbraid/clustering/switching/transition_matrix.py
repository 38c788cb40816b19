"""The probabilities that one style follows another, from one step to the next."""

import numpy as np

MIN_CHANGE = 1e-3  # A live player may change style even if no recorded player did.


def sticky(count: int, change: float) -> np.ndarray:
    """Returns a matrix in which the other styles share the probability `change` equally."""
    if count == 1:
        return np.ones((1, 1))
    return np.where(np.eye(count, dtype=bool), 1 - change, change / (count - 1))


def estimate_transitions(counts: np.ndarray, min_stay: float) -> np.ndarray:
    """Adds a prior of one switch, and makes a style last at least `min_stay` steps on average."""
    if len(counts) == 1:
        return np.ones((1, 1))
    away = (counts + 1 / (len(counts) - 1)) * (1 - np.eye(len(counts)))
    leaving = away.sum(1, keepdims=True)
    change = np.minimum(leaving / (leaving + np.diag(counts)[:, None]), 1 / min_stay)
    return change * away / leaving + np.diag(1 - change[:, 0])


def tracker_transitions(transitions: np.ndarray | None, count: int) -> np.ndarray:
    if transitions is None or np.diag(transitions).min() == 1:
        return sticky(count, MIN_CHANGE)
    return transitions
