"""How well two labellings of the same episodes agree."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy


def adjusted_rand_index(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    """1 for the same grouping, about 0 for chance. Each episode counts `weights` times."""
    table = _contingency(first, second, weights)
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
    """Their mutual information over the mean of their entropies."""
    table = _contingency(first, second, weights)
    one, other, both = (entropy(each) for each in (table.sum(1), table.sum(0), table.ravel()))
    return float(2 * (one + other - both) / (one + other)) if one + other else 1.0


def agreement_with(
    labels: Sequence[str], styles: np.ndarray, lengths: np.ndarray
) -> dict[str, float]:
    """Of the episodes that have a label: weighted by their steps, and each counted once."""
    known = np.array([bool(each) for each in labels])
    pair = np.array(labels, object)[known], styles[known]
    return {
        f"{name}{suffix}": measure(*pair, weights)
        for suffix, weights in (("", lengths[known]), ("_unweighted", np.ones(known.sum())))
        for name, measure in (("ari", adjusted_rand_index), ("nmi", normalised_mutual_information))
    }


def _contingency(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (first, second))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), weights)
    return table
