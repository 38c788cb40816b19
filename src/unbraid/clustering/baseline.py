"""What the baseline clusterers share."""

from typing import ClassVar

import numpy as np

from unbraid.clustering.base import Clusterer
from unbraid.clustering.geometry import means_of
from unbraid.clustering.mixture import Mixture
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.training.monitor import Monitor


class Baseline(Clusterer, frozen=True, forbid_unknown_fields=True):
    """None has a way to find the number of styles, so they borrow that number from `em`."""

    fills: ClassVar[bool] = True  # Whether it has as many styles as were asked for, come what may.

    def labels(
        self, mixture: Mixture, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        """For each episode of the mixture. Some may stay unused."""
        raise NotImplementedError

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        mixture = Mixture(data, rng, monitor)
        count = count or int(mixture.cut(None).max()) + 1
        labels = np.zeros(mixture.data.episodes, int)
        if count > 1:
            labels = self.labels(mixture, count, rng, monitor)
        votes = means_of(np.eye(count)[labels], mixture.players, mixture.data.lengths)
        used, labels = np.unique(votes.argmax(1), return_inverse=True)
        if len(used) < count:
            remedy = "; the largest is halved" * self.fills
            monitor.note(f"{self.name} used {len(used)} of {count} styles{remedy}.")
            count = count if self.fills else len(used)
        labels, mixture.tree = filled(labels, count)[mixture.players], None
        mixture.calibrate(labels)
        return mixture.styles(mixture.fitted(np.eye(count)[labels], free=False), self)


def filled(labels: np.ndarray, count: int) -> np.ndarray:
    """Gives each unused label the later half of the largest cluster."""
    labels = labels.copy()
    for label in np.setdiff1d(np.arange(count), labels):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[largest[len(largest) // 2 :]] = label
    return labels
