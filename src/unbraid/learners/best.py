"""Choosing the best style from the data alone."""

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories


def best_style(data: Trajectories, styles: Styles) -> int | None:
    """The style whose mean return is highest after taking off one standard error.

    Each style's variance leans on the pooled one by one episode's worth, so that a lone lucky
    episode does not count as certain.
    """
    if data.returns is None:
        return None
    labels = styles.labels
    sizes = np.bincount(labels)
    means = np.bincount(labels, data.returns) / sizes
    squares = np.bincount(labels, (data.returns - means[labels]) ** 2)
    pooled = squares.sum() / max(len(labels) - len(sizes), 1)
    return int((means - np.sqrt(squares + pooled) / sizes).argmax())
