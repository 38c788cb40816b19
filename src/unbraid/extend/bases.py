"""What an outside learner or clusterer inherits. Its fields are its settings."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from unbraid.clustering.baseline import Baseline
from unbraid.clustering.mixture import Mixture
from unbraid.clustering.styles import Styles
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.learners import base
from unbraid.policy.layers import Layers
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import BatchSize, Hidden, Steps
from unbraid.training.workbench import Workbench


class Learner(base.Learner, frozen=True, kw_only=True):
    """Give it a `name` and `policies`, and perhaps `needs_rewards` or `needs_continuous`."""

    steps: Steps = 5000
    hidden: Hidden = (256, 256)
    batch_size: BatchSize = 256

    def policies(self, work: Workbench) -> Sequence[Layers]:
        """A network for each style, of the form that `work.network` makes."""
        raise InputError(f"The learner {self.name} must define policies(self, work).")

    def with_defaults(self, data: Trajectories) -> Self:
        return self

    def learn(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> base.LearnedPolicies:
        timeline = styles.timeline_in(data)
        networks = self.policies(Workbench(data, styles.count, timeline, rng, monitor))
        if not isinstance(networks, Sequence) or len(networks) != styles.count:
            raise InputError(
                f"The learner {self.name} must give a list of {styles.count} networks, one for "
                "each style."
            )
        seen = data.observation_space, data.normaliser
        policies = (Policy(*seen, self._core(each, data), data.action_space) for each in networks)
        return base.LearnedPolicies(tuple(policies)).require_finite(data)

    def _core(self, network: Any, data: Trajectories) -> MLP:
        width, wanted = data.state_size, sum(data.action_space.output_sizes)
        try:
            layers = tuple((np.array(w, np.float32), np.array(b, np.float32)) for w, b in network)
            for weight, bias in layers:
                if weight.shape != (width, width := len(bias)) or bias.ndim != 1:
                    raise ValueError(f"a layer has shapes {weight.shape} and {bias.shape}")
            if not layers or width != wanted:
                raise ValueError(f"it has {width} outputs")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The learner {self.name} must give networks as work.network makes them, from "
                f"{data.state_size} inputs to {wanted} outputs ({error})."
            ) from None
        return MLP(layers)


class Clusterer(Baseline, frozen=True):
    """Give it a `name` and `assign`. Unless the user gives the number of styles, `em` finds it."""

    fills: ClassVar[bool] = False

    def assign(self, work: Workbench) -> ArrayLike:
        """For each of `work.episodes()`, a whole number from 0 to `work.styles - 1`."""
        raise InputError(f"The method {self.name} must define assign(self, work).")

    def labels(
        self, mixture: Mixture, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        data = mixture.whole
        one_style = Timeline.of_episodes(data.lengths, np.ones((data.episodes, 1)))
        labels = np.asarray(self.assign(Workbench(data, count, one_style, rng, monitor)))
        if labels.shape != (data.episodes,) or not np.isin(labels, range(count)).all():
            raise InputError(
                f"The method {self.name} must give each of the {data.episodes} episodes a whole "
                f"number from 0 to {count - 1}."
            )
        return labels[mixture.judged].astype(int)
