"""How well two labellings of the same episodes agree."""

import numpy as np


def adjusted_rand_index(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    """1 for the same grouping, about 0 for chance. Each episode counts `weights` times."""
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (first, second))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), weights)
    both, in_first, in_second, total = (
        (counts * (counts - 1)).sum() / 2
        for counts in (table, table.sum(1), table.sum(0), table.sum())
    )
    if both == in_first == in_second:
        return 1.0
    expected = in_first * in_second / total
    return float((both - expected) / ((in_first + in_second) / 2 - expected))
