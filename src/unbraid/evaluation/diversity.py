"""How unlike the styles' episodes are, recorded or played (SORL, appendix F)."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from unbraid.clustering.occupancy import random_frequencies

# For each style, its episodes, each as rows of standardised states and then action vectors.
Episodes = Sequence[Sequence[np.ndarray]]

POINTS = 100  # Of an episode.
MAX_EPISODES = 200  # Of a style.
PAIRS = 400
MAX_CANDIDATES = 10


def thinned(rows: np.ndarray) -> np.ndarray:
    """`POINTS` of them, evenly spaced. Those of a short episode repeat."""
    return rows[((np.arange(POINTS) + 0.5) * len(rows) / POINTS).astype(int)]


def transport_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between equally many points of equal weight, the best plan is a matching."""
    costs = cdist(first, second)
    return float(costs[linear_sum_assignment(costs)].mean())


def transport(episodes: Episodes, states: int, rng: np.random.Generator) -> float | None:
    """The distance between episodes of different styles, over that within a style, minus 1."""
    styles = [own for own in episodes if len(own) > 1]
    if len(styles) < 2:
        return None
    between = within = 0.0
    for turn in range(PAIRS):
        own = turn % len(styles)
        other = styles[(own + int(rng.integers(1, len(styles)))) % len(styles)]
        one, two = (styles[own][at][:, :states] for at in rng.permutation(len(styles[own]))[:2])
        within += transport_distance(one, two)
        between += transport_distance(one, other[int(rng.integers(len(other)))][:, :states])
    return between / within - 1 if within else None


def discrimination(episodes: Episodes, rng: np.random.Generator) -> float | None:
    """The held-out accuracy of a classifier of episodes. Every style counts the same."""
    styles = [own for own in episodes if len(own) > 1]
    if len(styles) < 2:
        return None
    frequencies = random_frequencies(styles[0][0].shape[1], rng)
    phases = (rows @ frequencies for own in styles for rows in own)
    features = np.array([[*np.cos(each).mean(0), *np.sin(each).mean(0)] for each in phases])
    features /= np.linalg.norm(features.std(0)) or 1
    labels = np.repeat(np.arange(len(styles)), [len(own) for own in styles])
    folds = StratifiedKFold(min(5, *map(len, styles)))
    classifier = RidgeClassifier(0.3, class_weight="balanced")
    scores = cross_val_score(classifier, features, labels, cv=folds, scoring="balanced_accuracy")
    return float(scores.mean())


def skill(vectors: Sequence[np.ndarray]) -> float:
    """The mean area between two styles' episodes' rewards. Each array is [episode, component]."""

    def area(one: np.ndarray, other: np.ndarray) -> float:
        squares = np.outer((one**2).sum(1), (other**2).sum(1)) - (one @ other.T) ** 2
        return float(np.sqrt(np.maximum(squares, 0)).mean())

    kept = [own[:MAX_EPISODES] for own in vectors]
    return float(np.mean([area(*pair) for pair in combinations(kept, 2)]))


def reward_components(returns: np.ndarray, totals: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """The most entries of `info` whose totals add up to every episode's return, if several do."""
    names = sorted(totals, key=lambda name: "reward" not in name.casefold())[:MAX_CANDIDATES]
    rounding = 1e-4 * np.abs(returns).max()
    for size in range(len(names), 1, -1):
        for chosen in combinations(names, size):
            if np.abs(sum(totals[name] for name in chosen) - returns).max() <= rounding:
                return chosen
    return ()
