"""Off-RLPMM, SORL's offline form of RLPMM (Wu et al., 2019): EM with hard assignments."""

from typing import ClassVar

import numpy as np
from msgspec import structs

from unbraid.clustering.baseline import Baseline
from unbraid.clustering.survey import Survey
from unbraid.training.monitor import Monitor
from unbraid.training.options import Count


class HardEM(Baseline, frozen=True, forbid_unknown_fields=True):
    """From a random split: clone each part, and give each episode to its likeliest clone."""

    name: ClassVar[str] = "hard-em"

    starts: Count = 3
    rounds: Count = 6

    def labels(
        self, survey: Survey, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        survey.weighing = structs.replace(survey.weighing, visits=0.0)
        splits = (rng.permutation(survey.data.episodes) % count for _ in range(self.starts))
        fits = [
            survey.fitted(np.eye(count)[split], monitor, True, self.rounds, hard=True)
            for split in splits
        ]
        return max(fits, key=lambda each: each.score).posterior.argmax(1)
