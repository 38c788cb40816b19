"""What the baseline clusterers share."""

from typing import ClassVar

import numpy as np

from unbraid.clustering.clusterer import Clusterer
from unbraid.clustering.search import filled, search
from unbraid.clustering.styles import Styles
from unbraid.clustering.survey import Survey
from unbraid.data.trajectories import Trajectories
from unbraid.training.monitor import Monitor

STARTS = 3


class Baseline(Clusterer, frozen=True, forbid_unknown_fields=True):
    """None has a way to find the number of styles, so they borrow that number from `em`."""

    fills: ClassVar[bool] = True  # Whether it has as many styles as were asked for, come what may.

    def labels(
        self, survey: Survey, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        """For each episode of the survey. Some may stay unused."""
        raise NotImplementedError

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        survey = Survey(data, rng)
        if count is None:
            count = (
                int(search(survey.sample, survey.starts(), STARTS, None, rng, monitor).max()) + 1
            )
        labels = np.zeros(survey.data.episodes, int)
        if count > 1:
            labels = self.labels(survey, count, rng, monitor)
        used, labels = np.unique(labels, return_inverse=True)
        if len(used) < count:
            remedy = "; the largest is halved" * self.fills
            monitor.note(f"{self.name} used {len(used)} of {count} styles{remedy}.")
            count = count if self.fills else len(used)
        labels = filled(labels, count)
        survey.retemper(labels[survey.sample.episodes])
        return survey.styles(survey.fitted(np.eye(count)[labels], monitor, relabel=False), self)
