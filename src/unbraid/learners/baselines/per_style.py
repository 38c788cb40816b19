"""What the published actor-critics share: each style is trained by itself, on its own steps."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from msgspec import structs

from unbraid.clustering.styles import Styles
from unbraid.data.stores.history import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training import setting_types
from unbraid.training.loop import Sizes, State, Update, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Sampler, style_sampler
from unbraid.training.train_state import TrainState, steps_for_epochs

POLYAK = 0.005
Critics = tuple[Layers, ...]


class Steps(NamedTuple):
    """A step's value is `rewards + discounts · value(following)`."""

    states: np.ndarray
    legal: np.ndarray  # No columns without masks.
    actions: np.ndarray  # Encoded.
    rewards: np.ndarray
    discounts: np.ndarray
    following: np.ndarray
    following_legal: np.ndarray  # A final state has that of the step before.

    @classmethod
    def of(cls, data: Trajectories, discount: float, rows: np.ndarray) -> "Steps":
        owners = data.episode_of(rows)
        last = rows + 1 == data.starts[owners] + data.lengths[owners]
        following, onward, legal = (
            data.states(rows + ~last),
            data.legal_actions(rows + (~last | data.continues[owners])),
            data.legal_actions(rows),
        )
        following[last] = data.final_states(owners[last])
        # A step without an action may have been recorded with nothing legal.
        onward |= ~onward.any(1, keepdims=True)
        return cls(
            data.states(rows),
            legal,
            data.encoded_actions(rows),
            data.step_rewards(rows).astype(np.float32),
            np.float32(discount) * ~(last & data.terminated[owners]),
            following,
            onward,
        )


@dataclass(frozen=True, eq=False)
class StyleTraining:
    """The training of one style."""

    data: Trajectories
    rows: Steps | LazyRows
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


class PerStyleLearner(Learner, frozen=True, forbid_unknown_fields=True):
    steps: setting_types.Steps | None = None
    hidden: setting_types.Hidden = (256, 256)
    batch_size: setting_types.BatchSize = 256
    learning_rate: setting_types.Positive = 3e-4
    discount: setting_types.Discount = 0.99

    def with_defaults(self, data: Trajectories) -> Self:
        steps = self.steps or steps_for_epochs(data, 32, self.batch_size, 2000, 20_000)
        return structs.replace(self, steps=steps)

    def trained(self, training: StyleTraining) -> MLP:
        raise NotImplementedError

    def learn(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        assert self.steps
        rows = data.column(partial(Steps.of, data, self.discount))
        sizes = Sizes(self.hidden, self.steps, self.batch_size)
        policies, timeline = [], styles.timeline_in(data)
        for style in range(styles.count):
            sampler = style_sampler(data, timeline.reordered(np.array([style])).at)
            training = StyleTraining(
                data, rows, sampler, sizes, f"training style {style}", rng, monitor
            )
            core = self.trained(training)
            core = MLP(jax.device_get(core.layers), core.squashed)
            policies.append(
                Policy(data.observation_space, data.normaliser, core, data.action_space)
            )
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
