"""Confidence intervals, and the agreement between two labellings of the same episodes."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import stdtrit
from scipy.stats import entropy

from unbraid.clustering.geometry import renumber
from unbraid.data.timeline import Timeline


def interval(values: np.ndarray) -> float | None:
    """Returns half the width of the mean's 95% confidence interval."""
    if len(values) < 2:
        return None
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5)


def adjusted_rand_index(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    table = contingency_table(first, second, weights)
    both, in_first, in_second, total = (
        (counts * (counts - 1)).sum() / 2
        for counts in (table, table.sum(1), table.sum(0), table.sum())
    )
    if both == in_first == in_second:
        return 1.0
    expected = in_first * in_second / total
    return float((both - expected) / ((in_first + in_second) / 2 - expected))


def normalised_mutual_information(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray
) -> float:
    table = contingency_table(first, second, weights)
    one, other, both = map(entropy, (table.sum(1), table.sum(0), table.ravel()))
    return float(2 * (one + other - both) / (one + other)) if one + other else 1.0


def agreement_with(
    labels: Sequence[str], styles: np.ndarray, lengths: np.ndarray
) -> dict[str, float]:
    """Returns the ARI and NMI of the labelled episodes, weighted by steps and unweighted."""
    known = np.array([bool(label) for label in labels])
    pair = np.array(labels, object)[known], styles[known]
    return {
        f"{name}{suffix}": measure(*pair, weights)
        for suffix, weights in (("", lengths[known]), ("_unweighted", np.ones(known.sum())))
        for name, measure in (("ari", adjusted_rand_index), ("nmi", normalised_mutual_information))
    }


def contingency_table(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows, columns = renumber(first), renumber(second)
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), weights)
    return table


def match_styles(first: Timeline, other: Timeline) -> list[tuple[int, float] | None]:
    """Pairs the styles of two runs so that they share as many steps as possible.

    Each style of `first` gets its match and their intersection over union, or None without a match.
    """
    cuts = np.union1d(first.firsts, other.firsts)
    shared = np.zeros((first.posterior.shape[1], other.posterior.shape[1]))
    labels = first.at(cuts).argmax(1), other.at(cuts).argmax(1)
    np.add.at(shared, labels, np.diff(cuts, append=first.lengths.sum()))
    union = shared.sum(1, keepdims=True) + shared.sum(0) - shared
    pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
    matches = {a: (int(b), float(shared[a, b] / union[a, b])) for a, b in pairs if shared[a, b]}
    return [matches.get(style) for style in range(len(shared))]
