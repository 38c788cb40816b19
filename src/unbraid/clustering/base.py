"""What every clusterer is."""

from typing import ClassVar

import numpy as np
from msgspec import Struct

from unbraid.clustering.sample import players_of
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.monitor import Monitor

MAX_STYLES = 256


class Clusterer(Struct, frozen=True, forbid_unknown_fields=True):
    name: ClassVar[str]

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

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        raise NotImplementedError
