"""Measures how much the styles' recorded episodes or rollouts differ (SORL, appendix F)."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from unbraid.clustering.kernel_means import random_frequencies

# [style][episode]: rows of a standardised state beside an action vector.
Episodes = Sequence[Sequence[np.ndarray]]

POINTS = 100  # Each episode is represented by this many steps.
MAX_EPISODES = 200  # The limit applies to each style.
PAIRS = 400
MAX_CANDIDATES = 10


def resample(rows: np.ndarray) -> np.ndarray:
    """Returns `POINTS` evenly spaced rows. Those of a short episode repeat."""
    return rows[((np.arange(POINTS) + 0.5) * len(rows) / POINTS).astype(int)]


def transport_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between equally many points of equal weight, the optimal transport plan is a matching."""
    costs = cdist(first, second)
    return float(costs[linear_sum_assignment(costs)].mean())


def transport(episodes: Episodes, state_size: int, rng: np.random.Generator) -> float | None:
    """Returns the episodes' distance between styles, divided by that within a style, minus 1."""
    styles = [[rows[:, :state_size] for rows in style] for style in episodes if len(style) > 1]
    if len(styles) < 2:
        return None
    between = within = 0.0
    for pair in range(PAIRS):
        style = styles[pair % len(styles)]
        other = styles[(pair + int(rng.integers(1, len(styles)))) % len(styles)]
        first, second = (style[i] for i in rng.permutation(len(style))[:2])
        within += transport_distance(first, second)
        between += transport_distance(first, other[int(rng.integers(len(other)))])
    return between / within - 1 if within else None


def discrimination(episodes: Episodes, rng: np.random.Generator) -> float | None:
    """Returns the balanced, cross-validated accuracy of a classifier of episodes."""
    styles = [style for style in episodes if len(style) > 1]
    if len(styles) < 2:
        return None
    frequencies = random_frequencies(styles[0][0].shape[1], rng)
    phases = (rows @ frequencies for style in styles for rows in style)
    features = np.array([[*np.cos(x).mean(0), *np.sin(x).mean(0)] for x in phases])
    features /= np.linalg.norm(features.std(0)) or 1
    labels = np.repeat(np.arange(len(styles)), [len(style) for style in styles])
    folds = StratifiedKFold(min(5, *map(len, styles)))
    classifier = RidgeClassifier(0.3, class_weight="balanced")
    scores = cross_val_score(classifier, features, labels, cv=folds, scoring="balanced_accuracy")
    return float(scores.mean())


def skill(rewards: Sequence[np.ndarray]) -> float:
    """Returns the mean area spanned by two styles' rewards. Each has [episode, component]."""

    def area(one: np.ndarray, other: np.ndarray) -> float:
        squares = np.outer((one**2).sum(1), (other**2).sum(1)) - (one @ other.T) ** 2
        return float(np.sqrt(np.maximum(squares, 0)).mean())

    kept = [style[:MAX_EPISODES] for style in rewards]
    return float(np.mean([area(*pair) for pair in combinations(kept, 2)]))


def reward_components(returns: np.ndarray, totals: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """Returns the largest set of two or more entries of `info` that add up to every return."""
    names = sorted(totals, key=lambda name: "reward" not in name.casefold())[:MAX_CANDIDATES]
    tolerance = 1e-4 * np.abs(returns).max()
    for size in range(len(names), 1, -1):
        for chosen in combinations(names, size):
            if np.abs(sum(totals[name] for name in chosen) - returns).max() <= tolerance:
                return chosen
    return ()
