"""The base of the published actor-critics, which train each style separately on its own steps.

To add one, copy `iql.py`, and change its `name`, its settings, `train_style` and `update`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from msgspec import structs

from unbraid.data.actions import ActionSpace
from unbraid.data.chunks import gather
from unbraid.data.stores.lazy import LazyRows
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.network import Network
from unbraid.policy.policy import Policy
from unbraid.training.budget import steps_for_epochs
from unbraid.training.loop import StepContext, Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Sampler, style_sampler
from unbraid.training.setting_types import Discount, Positive, Steps
from unbraid.training.train_state import TrainState
from unbraid.training.transitions import Transitions

Critics = tuple[Layers, ...]
adam = partial(TrainState.of, standard_adam=True)  # Pairs a model with a new Adam state.


class StyleJob(NamedTuple):
    """One style's training. `network` makes an MLP whose input is a state and maybe an action."""

    style: int
    data: Trajectories
    rows: Transitions | LazyRows
    sampler: Sampler
    trainer: Trainer

    def network(self, outputs: int, action_size: int = 0) -> Layers:
        return self.trainer.network(self.data.state_size + action_size, outputs)

    def train(self, learner: "PerStyleLearner", state: Any, constants: Any = None) -> Any:
        """Returns the final state, in NumPy arrays."""
        name, update = f"training style {self.style}", _Update(learner, self.data.action_space)
        end = self.trainer.train(name, update, state, self.rows, self.sampler, constants=constants)
        return jax.device_get(end)


class PerStyleLearner(Learner, frozen=True):
    steps: Steps | None = None  # type: ignore[assignment]
    learning_rate: Positive = 3e-4
    discount: Discount = 0.99

    def with_defaults(self, data: Trajectories) -> Self:
        steps = self.steps or steps_for_epochs(data.steps, 32, self.batch_size, 2000, 20_000)
        return structs.replace(self, steps=steps)

    def learn(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        rows = gather(data, partial(Transitions.of, data, discount=self.discount))
        policies, timeline, trainer = [], styles.timeline_in(data), self._trainer(rng, monitor)
        for style in range(styles.count):
            sampler = style_sampler(data, timeline.reordered(np.array([style])).at)
            network = self.train_style(StyleJob(style, data, rows, sampler, trainer))
            policies.append(Policy.for_data(data, network))
        return LearnedPolicies(tuple(policies)).require_finite(data)

    def train_style(self, job: StyleJob) -> Network:
        """Creates the networks, passes them to `job.train`, and returns the policy."""
        raise NotImplementedError

    def update(
        self, space: ActionSpace, state: Any, batch: Transitions, context: StepContext
    ) -> tuple[Any, Array]:
        """Takes one gradient step in pure JAX, and returns the next state and the loss."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Update:
    """Unlike a `partial`, this compares by value, so all styles share one compilation."""

    learner: PerStyleLearner
    space: ActionSpace

    def __call__(self, state: Any, batch: Transitions, context: StepContext) -> tuple[Any, Array]:
        return self.learner.update(self.space, state, batch, context)


def q_values(critics: Critics, states: ArrayLike, actions: ArrayLike) -> Array:
    """Returns Q as [critic, row]. On a CPU, a loop over critics is faster than `vmap`."""
    inputs = jnp.hstack([states, actions])
    return jnp.stack([apply_layers(critic, inputs, jnp)[:, 0] for critic in critics])
