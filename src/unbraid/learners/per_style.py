"""What the published actor-critics share: each style is trained by itself, on its own episodes."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from msgspec import structs

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.learners.learner import Learned, Learner
from unbraid.nn.mlp import new_layers
from unbraid.policy.mlp import MLP
from unbraid.policy.networks import Layers, apply_layers
from unbraid.policy.policy import Policy
from unbraid.training import options
from unbraid.training.loop import Sizes, State, Update, draw_table, train
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import Trainee, passes
from unbraid.training.transitions import Transitions, all_states

POLYAK = 0.005
Critics = tuple[Layers, ...]


class Steps(NamedTuple):
    transitions: Transitions
    actions: np.ndarray  # Encoded.


class Known(NamedTuple):
    """What an update looks up by a step's place, or by that of the next."""

    states: np.ndarray
    legal: np.ndarray  # No columns without masks. A final state has that of the step before.
    extra: Any = None


@dataclass(frozen=True, eq=False)
class Course:
    """The training of one style."""

    data: Trajectories
    rows: Steps
    known: Known
    draws: np.ndarray
    sizes: Sizes
    name: str
    rng: np.random.Generator
    monitor: Monitor

    def network(self, more_inputs: int, outputs: int) -> Layers:
        """Of a state, and `more_inputs` beside it."""
        inputs = self.data.observation_space.size + more_inputs
        return new_layers((inputs, *self.sizes.hidden, outputs), self.rng)

    def run(self, update: Update[State], state: State, extra: Any = None) -> State:
        stage, known = self.sizes.stage(self.name, self.rng), self.known._replace(extra=extra)
        return train(stage, update, state, self.rows, self.draws, self.monitor, lookup=known)


class PerStyle(Learner, frozen=True, forbid_unknown_fields=True):
    steps: options.Steps | None = None
    hidden: options.Hidden = (256, 256)
    batch_size: options.BatchSize = 256
    learning_rate: options.Positive = 3e-4
    discount: options.Discount = 0.99

    def sized_for(self, data: Trajectories) -> Self:
        steps = self.steps or passes(data, 32, self.batch_size, 2000, 20_000)
        return structs.replace(self, steps=steps)

    def trained(self, course: Course) -> MLP:
        raise NotImplementedError

    def learn(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> Learned:
        assert self.steps
        rows = Steps(Transitions.of(data, self.discount), data.encoded_actions())
        # A step without an action may have been recorded with nothing legal.
        legal = data.legal_actions() | ~data.legal_actions().any(1, keepdims=True)
        known = Known(all_states(data), np.vstack([legal, legal[data.lengths.cumsum() - 1]]))
        sizes = Sizes(self.hidden, self.steps, self.batch_size)
        policies = []
        for style, posterior in enumerate(styles.posterior.T):
            draws = draw_table(data.per_step(posterior) * data.acted)
            course = Course(
                data, rows, known, draws, sizes, f"training style {style}", rng, monitor
            )
            core = self.trained(course)
            core = MLP(jax.device_get(core.layers), core.squashed)
            policies.append(
                Policy(data.observation_space, data.normaliser, core, data.action_space)
            )
        return Learned(tuple(policies)).require_finite(data)


def values_of(critics: Critics, states: Array, actions: Array) -> Array:
    """[critic, row]. On a CPU a list of critics is faster than a stack of them."""
    inputs = jnp.hstack([states, actions])
    return jnp.stack([apply_layers(each, inputs, jnp)[:, 0] for each in critics])


def published(model: State) -> Trainee[State]:
    return Trainee.of(model, plain=True)


def copied(networks: State) -> State:
    """Targets must not share memory with what they follow, since the loop reuses it."""
    return jax.device_put(jax.tree.map(np.array, networks))
