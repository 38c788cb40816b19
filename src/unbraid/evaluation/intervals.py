"""Half the widths of 95% intervals."""

import numpy as np
from scipy.special import stdtrit


def interval(values: np.ndarray) -> float | None:
    """Of their mean."""
    if len(values) < 2:
        return None
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / len(values) ** 0.5)


def jackknife_interval(left_out: np.ndarray) -> float | None:
    """Of a statistic, from its values with each group of the data left out in turn."""
    return interval((len(left_out) - 1) * left_out)
