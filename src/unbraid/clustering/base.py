"""What every clusterer is."""

from typing import ClassVar

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from unbraid.clustering.geometry import means_of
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
    """Finds the styles of a log. The fields are its settings.

    A plugin gives it a `name` and defines `assign`. A built-in method overrides `labels` or, if it
    can find the number of styles by itself, `find`.
    """

    name: ClassVar[str]
    # Whether the largest cluster is split when `labels` uses fewer styles than were asked for.
    fills: ClassVar[bool] = False

    def check(self, data: Trajectories, count: int | None) -> None:
        episodes = int(data.has_actions.sum())
        if count is not None and count > episodes:
            raise InputError(
                f"{count} styles were asked for, but the data has only {episodes} episodes "
                "with actions. Ask for fewer, or leave the number out to have it found."
            )
        players = len(np.unique(players_of(data)[data.has_actions]))
        if count is not None and count > players:
            raise InputError(
                f"{count} styles were asked for, but --group gives only {players} players, "
                "and each has one style. Ask for fewer, or leave out --group."
            )
        if count is not None and count > MAX_STYLES:
            raise InputError(f"{count} styles were asked for, and the limit is {MAX_STYLES}.")

    def assign(self, work: Workbench) -> ArrayLike:
        """Returns a whole number below `work.styles` for each of `work.episodes()`."""
        raise InputError(f"The method {self.name} must define assign(self, work).")

    def labels(
        self, mixture: Mixture, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        """A label below `count` for each episode of `mixture.data`. Some may stay unused."""
        data = mixture.whole
        one_style = Timeline.of_episodes(data.lengths, np.ones((data.episodes, 1)))
        labels = np.asarray(self.assign(Workbench(data, count, one_style, rng, monitor)))
        if labels.shape != (data.episodes,) or not np.isin(labels, range(count)).all():
            raise InputError(
                f"The method {self.name} must give each of the {data.episodes} episodes a whole "
                f"number from 0 to {count - 1}."
            )
        return labels[mixture.judged].astype(int)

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
