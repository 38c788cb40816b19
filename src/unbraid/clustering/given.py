"""Styles from the user's own labels."""

import numpy as np

from unbraid.clustering.em import EM
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.training.monitor import Monitor


def styles_from_labels(
    data: Trajectories, labels: np.ndarray, method: EM, rng: np.random.Generator, monitor: Monitor
) -> Styles:
    """`labels` has each episode's style, from 0, or -1 where it is to be placed.

    Every style has an episode with an action. The styles keep their numbers.
    """
    mixture, known = method.mixture(data, rng, monitor), labels >= 0
    own = labels[mixture.judged]
    styles = method.refined(mixture, own, free=own < 0, by_size=False)
    styles.posterior[known] = np.eye(styles.count)[labels[known]]
    return styles
