"""The chances that one style follows another, from one step to the next."""

import numpy as np

# A live player may change even where no recorded one did.
MIN_CHANGE = 1e-3


def sticky(count: int, change: float) -> np.ndarray:
    """Any other style follows with the same chance, and all of them together with `change`."""
    if count == 1:
        return np.ones((1, 1))
    return np.where(np.eye(count, dtype=bool), 1 - change, change / (count - 1))


def estimated(counts: np.ndarray, least_stay: float) -> np.ndarray:
    """From expected counts, and one imagined switch. A style lasts `least_stay` steps or more."""
    if len(counts) == 1:
        return np.ones((1, 1))
    away = (counts + 1 / (len(counts) - 1)) * (1 - np.eye(len(counts)))
    leaving = away.sum(1, keepdims=True)
    change = np.minimum(leaving / (leaving + np.diag(counts)[:, None]), 1 / least_stay)
    return change * away / leaving + np.diag(1 - change[:, 0])


def open_to_change(transitions: np.ndarray | None, count: int) -> np.ndarray:
    if transitions is None or np.diag(transitions).min() == 1:
        return sticky(count, MIN_CHANGE)
    return transitions
