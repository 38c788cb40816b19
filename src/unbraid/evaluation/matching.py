"""Which style of one run is which of another, on the same logs."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from unbraid.data.timeline import Timeline


def matched_styles(first: Timeline, other: Timeline) -> list[tuple[int, float] | None]:
    """For each style of `first`: the other's, and their shared steps over the steps of either.

    The pairs share as many steps as any could. None where no style is left that shares any.
    """
    cuts = np.union1d(first.firsts, other.firsts)
    shared = np.zeros((first.posterior.shape[1], other.posterior.shape[1]))
    labels = first.at(cuts).argmax(1), other.at(cuts).argmax(1)
    np.add.at(shared, labels, np.diff(cuts, append=first.lengths.sum()))
    either = shared.sum(1, keepdims=True) + shared.sum(0) - shared
    pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
    found = {a: (int(b), float(shared[a, b] / either[a, b])) for a, b in pairs if shared[a, b]}
    return [found.get(style) for style in range(len(shared))]
