"""Whether two clusters lie apart, or are slices of one cloud of episodes."""

import numpy as np


def gap(ratios: np.ndarray, steps: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The space between two groups' facing deciles, over that between their medians.

    `ratios` is each episode's log-likelihood ratio per step, of the second group's policy to the
    first's. Episodes count by `steps`, since a short one's ratio is mostly noise.
    """
    (low, low_edge), (high, high_edge) = (
        np.quantile(ratios[group], [0.5, edge], weights=steps[group], method="inverted_cdf")
        for group, edge in ((first, 0.9), (second, 0.1))
    )
    return max(float((high_edge - low_edge) / (high - low)), 0.0) if high > low else 0.0


def least_gap(episodes: int) -> float:
    """Slices of one cloud leave about 0.2, and more by chance where a slice has few episodes."""
    return 0.22 + 1 / episodes**0.5
