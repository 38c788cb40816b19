"""What every learner is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from msgspec import Struct

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.errors import TrainingError
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor


@dataclass(frozen=True)
class LearnedPolicies:
    policies: tuple[Policy, ...] = ()  # One for each style.
    actor: Policy | None = None  # One that draws on all the styles, and is the best.

    def require_finite(self, data: Trajectories) -> Self:
        """The loop sees each loss before its step, so it cannot see the last step go wrong."""
        for policy in (*self.policies, *filter(None, [self.actor])):
            with np.errstate(all="ignore"):
                sizes = [np.square(each).sum() for each in policy.tensors().values()]
                actions = policy.encoded(
                    data.raw_observations(slice(32 if data.observation_space.images else 256))
                )
            if not (np.isfinite(sizes).all() and np.isfinite(actions).all()):
                raise TrainingError("The last step of training diverged. Lower the learning rate.")
        return self


class Learner(Struct, frozen=True, forbid_unknown_fields=True):
    name: ClassVar[str]
    needs_rewards: ClassVar[bool] = True
    needs_continuous: ClassVar[bool] = False
    takes_images: ClassVar[bool] = True
    on_images: ClassVar[Mapping[str, int]] = {}  # Other defaults.

    def with_defaults(self, data: Trajectories) -> Self:
        """With the defaults that follow from the data filled in."""
        raise NotImplementedError

    def learn(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        raise NotImplementedError
