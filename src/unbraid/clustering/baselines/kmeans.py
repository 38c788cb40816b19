"""k-means on each episode's mean state and action."""

from typing import ClassVar

import numpy as np

from unbraid.clustering.base import Clusterer
from unbraid.clustering.linear_policies import k_means
from unbraid.clustering.mixture import Mixture
from unbraid.data.chunks import map_episodes
from unbraid.data.trajectories import Trajectories
from unbraid.training.monitor import Monitor


class KMeans(Clusterer, frozen=True):
    name: ClassVar[str] = "kmeans"
    fills: ClassVar[bool] = True

    def labels(
        self, mixture: Mixture, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        data = mixture.data
        means = map_episodes(data, _sums) / data.lengths[:, None]
        return k_means(means, count, np.ones(data.episodes), rng)


def _sums(data: Trajectories, _: slice) -> np.ndarray:
    columns = data.states(), data.action_space.as_vectors(data.encoded_actions())
    return np.hstack([np.add.reduceat(each, data.starts, dtype=float) for each in columns])
