"""The base class of all learners."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from msgspec import Struct

from unbraid.data.image_encoder import states_for
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, TrainingError
from unbraid.models.tracing import trace_module
from unbraid.policy.mlp import MLP
from unbraid.policy.network import Network
from unbraid.policy.policy import Policy
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import BatchSize, Hidden, Steps
from unbraid.training.workbench import Workbench


@dataclass(frozen=True)
class LearnedPolicies:
    policies: tuple[Policy, ...] = ()  # One for each style.
    actor: Policy | None = None  # It combines the styles, and counts as the best policy.
    settings: "Learner | None" = None  # The learner, if it filled in defaults while it trained.

    def require_finite(self, data: Trajectories) -> Self:
        """Raises if the last gradient step diverged, which the training loop cannot detect."""
        for policy in (*self.policies, *filter(None, [self.actor])):
            with np.errstate(all="ignore"):
                states = states_for(policy.normaliser, data, np.arange(min(data.steps, 64)))
                outputs = policy.network.distribution(states)
                arrays = policy.tensors().values() if outputs is None else [outputs]
                if not all(np.isfinite(np.square(array).sum()) for array in arrays):
                    raise TrainingError("Training diverged at the end. Lower the learning rate.")
        return self


class Learner(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Trains a policy for each style. The fields are its settings (see docs/settings.md).

    A plugin gives it a `name` and defines `policies`. A built-in learner overrides `learn`.
    """

    name: ClassVar[str]
    needs_rewards: ClassVar[bool] = True
    needs_continuous: ClassVar[bool] = False
    takes_images: ClassVar[bool] = True
    on_images: ClassVar[Mapping[str, int]] = {}  # Defaults that differ for a log with images.
    on_accelerator: ClassVar[Mapping[str, int]] = {}

    steps: Steps = 5000
    hidden: Hidden = (256, 256)
    batch_size: BatchSize = 256

    def with_defaults(self, data: Trajectories) -> Self:
        """Fills in the settings whose defaults depend on the data."""
        return self

    def policies(self, work: Workbench) -> Sequence[Any]:
        """Returns a policy for each style: a network from `work.network`, or an Equinox module."""
        raise InputError(f"The learner {self.name} must define policies(self, work).")

    def learn(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        work = Workbench(data, styles.count, styles.timeline_in(data), rng, monitor)
        trained = self.policies(work)
        if not isinstance(trained, Sequence) or len(trained) != styles.count:
            raise InputError(
                f"The learner {self.name} must return a list of {styles.count} networks, one for "
                "each style."
            )
        policies = (Policy.for_data(data, _network(self.name, model, data)) for model in trained)
        return LearnedPolicies(tuple(policies)).require_finite(data)

    def _trainer(self, rng: np.random.Generator, monitor: Monitor) -> Trainer:
        assert self.steps and self.hidden is not None
        return Trainer(self.hidden, self.steps, self.batch_size, rng, monitor)


def _network(learner: str, model: Any, data: Trajectories) -> Network:
    states, width = data.states(slice(16)), sum(data.action_space.output_sizes)
    try:
        network = trace_module(model, states) if callable(model) else _mlp(model)
        outputs = np.asarray(network.distribution(states))
        if outputs.shape != (len(states), width):
            raise ValueError(f"it has {outputs.shape[-1]} outputs")
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The learner {learner} must return networks from work.network, or Equinox "
            f"modules, that map {data.state_size} inputs to {width} outputs ({error})."
        ) from None
    return network


def _mlp(network: Any) -> MLP:
    layers = tuple((np.array(w, np.float32), np.array(b, np.float32)) for w, b in network)
    for weight, bias in layers:
        if weight.ndim != 2 or bias.shape != weight.shape[1:]:
            raise ValueError(f"a layer has shapes {weight.shape} and {bias.shape}")
    return MLP(layers)
