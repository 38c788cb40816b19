"""Off-RLPMM, SORL's offline form of RLPMM (Wu et al., 2019): EM with hard assignments."""

from typing import ClassVar

import numpy as np
from msgspec import structs

from unbraid.clustering.baseline import Baseline
from unbraid.clustering.mixture import Mixture
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import Count


class HardEM(Baseline, frozen=True, forbid_unknown_fields=True):
    """From a random split: clone each part, and give each episode to its likeliest clone."""

    name: ClassVar[str] = "hard-em"

    starts: Count = 3
    rounds: Count = 6

    def labels(
        self, mixture: Mixture, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        mixture.calibrate(np.zeros(mixture.data.episodes, int))
        kept = mixture.weighing
        mixture.weighing = structs.replace(kept, visits=0.0)
        players = mixture.players
        splits = (rng.permutation(players.max() + 1)[players] % count for _ in range(self.starts))
        fits = [
            mixture.fitted(np.eye(count)[each], True, self.rounds, hard=True) for each in splits
        ]
        mixture.weighing = kept
        return max(fits, key=lambda each: each.score).posterior.argmax(1)
