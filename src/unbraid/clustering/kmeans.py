"""k-means on each episode's mean state and action."""

from typing import ClassVar

import numpy as np

from unbraid.clustering.baseline import Baseline
from unbraid.clustering.starts import k_means
from unbraid.clustering.survey import Survey
from unbraid.training.monitor import Monitor


class KMeans(Baseline, frozen=True, forbid_unknown_fields=True):
    name: ClassVar[str] = "kmeans"

    def labels(
        self, survey: Survey, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        data = survey.data
        columns = data.standard_observations(), data.action_space.as_vectors(data.encoded_actions())
        totals = np.hstack([np.add.reduceat(each, data.starts, dtype=float) for each in columns])
        return k_means(totals / data.lengths[:, None], count, np.ones(data.episodes), rng)
