"""Measurements of a cloud of points, each of which is an episode or a player in some view."""

import numpy as np
from scipy.sparse import csr_array

MIN_UNITS = 3  # Of a style. Fewer are odd episodes.
SLICES = 12**0.5  # The separation of two halves of an even spread. No cloud with one peak has more.
UNITS_PER_DIMENSION = 4
MAX_DIMENSIONS = 32
PENALTIES = (0.01, 0.1, 1.0, 10.0, np.inf)


def principal_components(points: np.ndarray, most: int, least: float = 1e-6) -> np.ndarray:
    """The widest first, down to those with the share `least` of its variance."""
    centred = points - points.mean(0, dtype=float)
    few = len(points) < points.shape[1]
    squares, axes = np.linalg.eigh(centred @ centred.T if few else centred.T @ centred)
    kept = np.flatnonzero(squares > least * squares[-1] + 1e-9)[::-1][:most]
    return axes[:, kept] * np.sqrt(squares[kept]) if few else centred @ axes[:, kept]


def whitened(points: np.ndarray, most: int, least: float = 1e-6) -> np.ndarray:
    components = principal_components(points, most, least)
    return components / components.std(0)


def unexplained(points: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """What a ridge regression on `causes` leaves of each point, when it is fitted to the others."""
    components = principal_components(causes, MAX_DIMENSIONS)
    centred, squares = points - points.mean(0), (components**2).sum(0)

    def left(penalty: float) -> np.ndarray:
        shrunk = components / (squares + penalty)
        leverage = 1 / len(points) + (shrunk * components).sum(1, keepdims=True)
        return (centred - shrunk @ (components.T @ centred)) / np.maximum(1 - leverage, 1e-3)

    return min(map(left, PENALTIES), key=lambda residuals: (residuals**2).sum())


def held_out_scores(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Each point's place on the line that best tells the others' sides apart."""
    most = int(np.clip(len(points) // UNITS_PER_DIMENSION, 1, MAX_DIMENSIONS))
    design = np.column_stack([whitened(points, most), np.ones(len(points))])
    leverage = (design**2).sum(1) / len(points)
    residuals = sides - design @ (design.T @ sides) / len(points)
    return sides - residuals / np.maximum(1 - leverage, 1e-3)


def separation(points: np.ndarray, sides: np.ndarray) -> float:
    """The distance between the sides, in their own standard deviations."""
    if sides.all() or not sides.any():
        return 0.0
    scores = held_out_scores(points, sides)
    spread = (scores[sides].std() + scores[~sides].std()) / 2
    return float(np.clip((scores[sides].mean() - scores[~sides].mean()) / (spread + 1e-3), 0, None))


def means_of(points: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[label, column]. A label without points gets zeros."""
    shares = weights / np.bincount(labels, weights)[labels]
    return csr_array((shares.astype(np.float32), (labels, np.arange(len(labels))))) @ points
