"""Choosing the best style from the data alone."""

import numpy as np

from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories


def best_style(data: Trajectories, styles: Assignment) -> int | None:
    """Returns the style with the highest mean return, after subtracting one standard error.

    Each style's variance is shrunk towards the pooled variance, with the weight of one episode.
    Otherwise a style with one lucky episode would have no error.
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
    """Returns each episode's return or, if styles switch, an equivalent for each segment.

    A style's return per episode is its total reward divided by the fractions of episodes that it
    played. The results have that ratio as their mean, and its standard error (the delta method).
    """
    assert data.returns is not None
    if data.unit == "episode":
        return data.returns
    played = np.bincount(labels, data.episode_fractions)[labels]
    means = np.bincount(labels, data.returns)[labels] / played
    residuals = data.returns - means * data.episode_fractions
    return means + residuals * np.bincount(labels)[labels] / played
