"""Arithmetic on labelled points, in which each point is an episode or a player."""

import numpy as np
from scipy.sparse import csr_array

MIN_UNITS = 3  # A smaller cluster counts as outliers, not as a style.
# The halves of a uniform distribution have this separation. No unimodal distribution has more.
UNIFORM_SEPARATION = 12**0.5
UNITS_PER_DIMENSION = 4
MAX_DIMENSIONS = 32
PENALTIES = (0.01, 0.1, 1.0, 10.0, np.inf)


def principal_components(points: np.ndarray, count: int, cutoff: float = 1e-6) -> np.ndarray:
    """Returns up to `count` components whose variance is above `cutoff` times the first's."""
    centred = points - points.mean(0, dtype=float)
    wide = len(points) < points.shape[1]
    squares, axes = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    kept = np.flatnonzero(squares > cutoff * squares[-1] + 1e-9)[::-1][:count]
    return axes[:, kept] * np.sqrt(squares[kept]) if wide else centred @ axes[:, kept]


def whiten(points: np.ndarray, count: int, cutoff: float = 1e-6) -> np.ndarray:
    components = principal_components(points, count, cutoff)
    return components / components.std(0)


def regress_out(points: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Returns the leave-one-out residuals of the best ridge regression on `covariates`."""
    components = principal_components(covariates, MAX_DIMENSIONS)
    centred, squares = points - points.mean(0), (components**2).sum(0)

    def residuals(penalty: float) -> np.ndarray:
        shrunk = components / (squares + penalty)
        leverage = 1 / len(points) + (shrunk * components).sum(1, keepdims=True)
        return (centred - shrunk @ (components.T @ centred)) / np.maximum(1 - leverage, 1e-3)

    return min(map(residuals, PENALTIES), key=lambda errors: (errors**2).sum())


def separation(points: np.ndarray, sides: np.ndarray) -> float:
    """Returns the distance between the two sides, divided by their mean standard deviation."""
    if sides.all() or not sides.any():
        return 0.0
    # Each point is projected onto the line that best separates the sides of the other points.
    dimensions = int(np.clip(len(points) // UNITS_PER_DIMENSION, 1, MAX_DIMENSIONS))
    design = np.column_stack([whiten(points, dimensions), np.ones(len(points))])
    leverage = (design**2).sum(1) / len(points)
    residuals = sides - design @ (design.T @ sides) / len(points)
    scores = sides - residuals / np.maximum(1 - leverage, 1e-3)
    std = (scores[sides].std() + scores[~sides].std()) / 2
    return float(np.clip((scores[sides].mean() - scores[~sides].mean()) / (std + 1e-3), 0, None))


def group_means(
    points: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns [group, column], with zeros for an empty group."""
    weights = np.ones(len(groups)) if weights is None else weights
    fractions = (weights / np.bincount(groups, weights)[groups]).astype(np.float32)
    return csr_array((fractions, (groups, np.arange(len(groups))))) @ points


def majority(
    labels: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Returns the label with the most weight in each group."""
    return group_means(one_hot(labels), groups, weights).argmax(1)


def one_hot(labels: np.ndarray) -> np.ndarray:
    """Returns [point, label], with zeros where the label is -1."""
    return 1.0 * (labels[:, None] == np.arange(labels.max() + 1))


def renumber(labels: np.ndarray) -> np.ndarray:
    """Renumbers the labels from 0, so that none is unused."""
    return np.unique(labels, return_inverse=True)[1]
