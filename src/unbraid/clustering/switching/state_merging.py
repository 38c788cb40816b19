"""From the evidence between pairs of states to styles, and from that between styles to a tree."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from unbraid.clustering.geometry import separation
from unbraid.clustering.search.tree_search import ERROR_RATE
from unbraid.clustering.tree import Split

STARTS = 30
SWEEPS = 6


def coloured(apart: np.ndarray, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """A style for each state. `apart` has the log-odds that two states belong to two styles.

    Without `count`, each further style must win enough to pay for the choice of its states.
    """
    if count:
        return _widest_cut(apart, min(count, len(apart)), rng)[1]
    total, labels = 0.0, np.zeros(len(apart), int)
    for more in range(2, len(apart) + 1):
        found = _widest_cut(apart, more, rng)
        if _p_value(found[0] - total, len(apart)) > ERROR_RATE:
            break
        total, labels = found
    return labels


def tree_of_styles(
    apart: np.ndarray, fits: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, tuple[Split, ...]]:
    """Ancestors and splits. `fits` is [segment, style], and `labels` are the segments'."""
    if len(apart) == 1:
        return np.zeros((1, 1), int), ()
    hierarchy = linkage(squareform(apart - apart.min(), checks=False), "average")
    ancestors, splits = cut_tree(hierarchy)[:, ::-1], []
    for parents, children in zip(ancestors.T, ancestors.T[1:], strict=False):
        parted = (parents[:, None] == parents) & (children[:, None] != children)
        own, side = parted.any(1), parted[parted.any(1).argmax()]
        p_value = _p_value(apart[parted].sum() / 2, len(apart))
        distance = separation(fits[own[labels]][:, own], side[labels[own[labels]]])
        splits.append(Split("actions", p_value, distance, p_value <= ERROR_RATE))
    return ancestors, tuple(splits)


def _p_value(log_odds: float, states: int) -> float:
    return float(np.exp(min(states * np.log(2) - log_odds, 0)))


def _widest_cut(
    apart: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """The most evidence between `count` styles that a local search finds, and those styles."""
    found = []
    for _ in range(STARTS):
        labels = rng.permutation(len(apart)) % count
        for state in np.tile(rng.permutation(len(apart)), SWEEPS):
            if (labels == labels[state]).sum() > 1:
                labels[state] = np.bincount(labels, apart[state]).argmin()
        found.append((float(apart[labels[:, None] != labels].sum() / 2), labels))
    return max(found, key=lambda each: each[0])
