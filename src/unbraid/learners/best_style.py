"""Choosing the best style from the data alone."""

import numpy as np

from unbraid.data.assignment import Assignment
from unbraid.data.trajectories import Trajectories


def best_style(data: Trajectories, styles: Assignment) -> int | None:
    """The style whose mean return is highest after taking off one standard error.

    Each style's variance leans on the pooled one by one episode's worth, so that a lone lucky
    episode does not count as certain.
    """
    if data.returns is None:
        return None
    labels = styles.labels
    sizes, returns = np.bincount(labels), episode_returns(data, labels)
    means = np.bincount(labels, returns) / sizes
    squares = np.bincount(labels, (returns - means[labels]) ** 2)
    pooled = squares.sum() / max(len(labels) - len(sizes), 1)
    return int((means - np.sqrt(squares + pooled) / sizes).argmax())


def episode_returns(data: Trajectories, labels: np.ndarray) -> np.ndarray:
    """For each segment, a value whose mean over a style's is that style's return per episode.

    That is its rewards over the portions of episodes that it played. The values are this ratio's
    linearisation, so their spread gives its error too. A whole episode's is its return.
    """
    assert data.returns is not None
    if data.unit == "episode":
        return data.returns
    played = np.bincount(labels, data.episode_fractions)[labels]
    means = np.bincount(labels, data.returns)[labels] / played
    return (
        means
        + (data.returns - means * data.episode_fractions) * np.bincount(labels)[labels] / played
    )
