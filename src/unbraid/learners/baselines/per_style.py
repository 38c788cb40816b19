"""What the published actor-critics share: each style is trained by itself, on its own steps."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from msgspec import structs

from unbraid.data.assignment import Assignment
from unbraid.data.chunks import gather
from unbraid.data.stores.history import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training import setting_types
from unbraid.training.budget import steps_for_epochs
from unbraid.training.loop import Sizes, State, Update, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Sampler, style_sampler
from unbraid.training.train_state import TrainState
from unbraid.training.transitions import Transitions

POLYAK = 0.005
Critics = tuple[Layers, ...]


@dataclass(frozen=True, eq=False)
class StyleTraining:
    """The training of one style."""

    data: Trajectories
    rows: Transitions | LazyRows
    sampler: Sampler
    sizes: Sizes
    name: str
    rng: np.random.Generator
    monitor: Monitor

    def network(self, more_inputs: int, outputs: int) -> Layers:
        """Of a state, and `more_inputs` beside it."""
        inputs = self.data.state_size + more_inputs
        return init_layers((inputs, *self.sizes.hidden, outputs), self.rng)

    def run(self, update: Update[State], state: State, extra: Any = None) -> State:
        stage = self.sizes.stage(self.name, self.rng)
        return train(stage, update, state, self.rows, self.sampler, self.monitor, constants=extra)


class PerStyleLearner(Learner, frozen=True):
    steps: setting_types.Steps | None = None
    learning_rate: setting_types.Positive = 3e-4
    discount: setting_types.Discount = 0.99

    def with_defaults(self, data: Trajectories) -> Self:
        steps = self.steps or steps_for_epochs(data.steps, 32, self.batch_size, 2000, 20_000)
        return structs.replace(self, steps=steps)

    def trained(self, training: StyleTraining) -> MLP:
        raise NotImplementedError

    def learn(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        assert self.steps
        rows = gather(data, partial(Transitions.of, data, discount=self.discount))
        sizes = Sizes(self.hidden, self.steps, self.batch_size)
        policies, timeline = [], styles.timeline_in(data)
        for style in range(styles.count):
            sampler = style_sampler(data, timeline.reordered(np.array([style])).at)
            training = StyleTraining(
                data, rows, sampler, sizes, f"training style {style}", rng, monitor
            )
            network = self.trained(training)
            network = MLP(jax.device_get(network.layers), network.squashed)
            policies.append(Policy.for_data(data, network))
        return LearnedPolicies(tuple(policies)).require_finite(data)


def q_values(critics: Critics, states: ArrayLike, actions: ArrayLike) -> Array:
    """[critic, row]. On a CPU a list of critics is faster than a stack of them."""
    inputs = jnp.hstack([states, actions])
    return jnp.stack([apply_layers(each, inputs, jnp)[:, 0] for each in critics])


def plain_adam(model: State) -> TrainState[State]:
    return TrainState.of(model, plain=True)


def copied(networks: State) -> State:
    """Targets must not share memory with what they follow, since the loop reuses it."""
    return jax.device_put(jax.tree.map(np.array, networks))
