"""Which style each episode, or each step, belongs to. It is all that a learner knows of styles."""

from dataclasses import dataclass, field

import numpy as np

from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories


@dataclass(frozen=True, eq=False, repr=False)
class Assignment:
    posterior: np.ndarray  # [episode, style]
    timeline: Timeline | None = field(default=None, kw_only=True)  # Only where styles switch.

    @property
    def count(self) -> int:
        return self.posterior.shape[1]

    @property
    def labels(self) -> np.ndarray:
        """Each episode's most likely style or, where styles switch, its main one."""
        return self.posterior.argmax(1)

    def timeline_in(self, data: Trajectories) -> Timeline:
        return self.timeline or Timeline.of_episodes(data.lengths, self.posterior)
