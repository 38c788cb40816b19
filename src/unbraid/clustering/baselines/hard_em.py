"""Off-RLPMM, SORL's offline form of RLPMM (Wu et al., 2019): EM with hard assignments."""

from typing import ClassVar

import numpy as np
from msgspec import field, structs

from unbraid.clustering.base import Clusterer
from unbraid.clustering.mixture import Mixture
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import Count


class HardEM(Clusterer, frozen=True):
    """From a random split: clone each part, and give each episode to its likeliest clone."""

    name: ClassVar[str] = "hard-em"
    fills: ClassVar[bool] = True

    n_init: Count = field(default=3, name="starts")
    n_iter: Count = field(default=6, name="rounds")

    def labels(
        self, mixture: Mixture, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        mixture.calibrate(np.zeros(mixture.data.episodes, int))
        kept = mixture.e_step
        mixture.e_step = structs.replace(kept, occupancy_weight=0.0)
        players = mixture.players
        splits = (rng.permutation(players.max() + 1)[players] % count for _ in range(self.n_init))
        fits = [
            mixture.fitted(np.eye(count)[each], True, self.n_iter, hard=True) for each in splits
        ]
        mixture.e_step = kept
        return max(fits, key=lambda each: each.score).posterior.argmax(1)
