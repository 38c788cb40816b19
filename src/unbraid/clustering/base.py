"""The base class of the clustering methods."""

from typing import ClassVar

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from unbraid.clustering.geometry import majority, renumber
from unbraid.clustering.mixture import Mixture
from unbraid.clustering.sample import players_of
from unbraid.clustering.styles import Styles
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.monitor import Monitor
from unbraid.training.workbench import Workbench

MAX_STYLES = 256


class Clusterer(Struct, frozen=True, forbid_unknown_fields=True):
    """Finds the styles of a log. The fields are its settings (docs/settings.md).

    A plugin gives it a `name` and defines `assign`. A built-in method overrides `labels` or, if it
    can find the number of styles by itself, `find`.
    """

    name: ClassVar[str]
    fills_empty: ClassVar[bool] = False  # Whether an empty style gets half of the largest cluster.

    def check(self, data: Trajectories, count: int | None) -> None:
        if count is None:
            return
        if count > (episodes := int(data.has_actions.sum())):
            raise InputError(
                f"{count} styles were asked for, but the data has only {episodes} episodes "
                "with actions. Ask for fewer, or leave the number out to have it found."
            )
        if count > (players := len(np.unique(players_of(data)[data.has_actions]))):
            raise InputError(
                f"{count} styles were asked for, but --group gives only {players} players, "
                "and each has one style. Ask for fewer, or leave out --group."
            )
        if count > MAX_STYLES:
            raise InputError(f"{count} styles were asked for, and the limit is {MAX_STYLES}.")

    def assign(self, work: Workbench) -> ArrayLike:
        """Returns a whole number below `work.styles` for each of `work.episodes()`."""
        raise InputError(f"The method {self.name} must define assign(self, work).")

    def labels(self, mixture: Mixture, count: int) -> np.ndarray:
        """Returns a label below `count` for each episode of `mixture.data`. Some may be unused."""
        data = mixture.full_data
        one_style = Timeline.of_episodes(data.lengths, np.ones((data.episodes, 1)))
        work = Workbench(data, count, one_style, mixture.rng, mixture.monitor)
        labels = np.asarray(self.assign(work))
        if labels.shape != (data.episodes,) or not np.isin(labels, range(count)).all():
            raise InputError(
                f"The method {self.name} must give each of the {data.episodes} episodes a whole "
                f"number from 0 to {count - 1}."
            )
        return labels[mixture.with_actions].astype(int)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        mixture = Mixture(data, rng, monitor)
        count = count or int(mixture.cut_tree(None).max()) + 1
        labels = self.labels(mixture, count) if count > 1 else np.zeros(mixture.data.episodes, int)
        labels = renumber(majority(labels, mixture.players, mixture.data.lengths))
        if (used := int(labels.max()) + 1) < count:
            remedy = "; the largest is halved" * self.fills_empty
            monitor.note(f"{self.name} used {used} of {count} styles{remedy}.")
            count = count if self.fills_empty else used
        labels = fill_empty_clusters(labels, count)[mixture.players]
        mixture.tree = None
        mixture.calibrate(labels)
        return mixture.styles(mixture.fit(np.eye(count)[labels], free=False), self)


def fill_empty_clusters(labels: np.ndarray, count: int) -> np.ndarray:
    """Gives each unused label the later half of the largest cluster."""
    labels = labels.copy()
    for label in np.setdiff1d(np.arange(count), labels):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[largest[len(largest) // 2 :]] = label
    return labels
