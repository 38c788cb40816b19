"""What TD3+BC and SVR share: a deterministic actor, several critics, and delayed updates."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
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
from unbraid.training.loop import Sizes, Tick, draw_table, train
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import Trainee, passes
from unbraid.training.transitions import Transitions, all_states

POLYAK = 0.005
ACTOR_EVERY = 2
Critics = tuple[Layers, ...]


class Steps(NamedTuple):
    transitions: Transitions
    actions: np.ndarray  # With the recorded range as ±1.


class Known(NamedTuple):
    states: np.ndarray
    extra: Any  # Whatever the learner's `prepare` returned.


class Batch(NamedTuple):
    states: Array
    actions: Array
    extra: Any


class State(NamedTuple):
    actor: Trainee[Layers]
    critics: Trainee[Critics]
    targets: tuple[Layers, Critics]


def actions_of(actor: Layers, states: Array) -> Array:
    return jnp.tanh(apply_layers(actor, states, jnp))


def values_of(critics: Critics, states: Array, actions: Array) -> Array:
    """[critic, row]"""
    inputs = jnp.hstack([states, actions])
    return jnp.stack([apply_layers(each, inputs, jnp)[:, 0] for each in critics])


class TD3(Learner, frozen=True, forbid_unknown_fields=True):
    """Each style is trained by itself, on its own episodes. Fields: docs/settings.md."""

    needs_continuous: ClassVar[bool] = True
    critics: ClassVar[int] = 2
    target_noise: ClassVar[float] = 0.0

    steps: options.Steps | None = None
    hidden: options.Hidden = (256, 256)
    batch_size: options.BatchSize = 256
    learning_rate: options.Positive = 3e-4
    discount: options.Discount = 0.99

    def sized_for(self, data: Trajectories) -> Self:
        steps = self.steps or passes(data, 32, self.batch_size, 2000, 20_000)
        return structs.replace(self, steps=steps)

    def prepare(
        self,
        data: Trajectories,
        draws: np.ndarray,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> Any:
        return None

    def regulariser(
        self, critics: Critics, actor: Layers, values: Array, batch: Batch, key: Array
    ) -> Array | float:
        return 0.0

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        raise NotImplementedError

    def actor_rate(self, done: Array) -> Array | float:
        return self.learning_rate

    def learn(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> Learned:
        assert self.steps
        space, states = data.action_space, all_states(data)
        rows = Steps(Transitions.of(data, self.discount), space.to_unit(data.encoded_actions()))
        inputs, width = states.shape[1], len(space.columns)
        policies = []
        for style, posterior in enumerate(styles.posterior.T):
            draws = draw_table(data.per_step(posterior) * data.acted)
            known = Known(states, self.prepare(data, draws, rng, monitor))
            actor = new_layers((inputs, *self.hidden, width), rng)
            shape = (inputs + width, *self.hidden, 1)
            critics = tuple(new_layers(shape, rng) for _ in range(self.critics))
            targets = jax.tree.map(jnp.copy, (actor, critics))
            state = State(Trainee.of(actor), Trainee.of(critics), targets)
            sizes = Sizes(self.hidden, self.steps, self.batch_size)
            stage = sizes.stage(f"training style {style}", rng)
            state = train(stage, _Step(self), state, rows, draws, monitor, lookup=known)
            core = MLP(jax.device_get(state.actor.model), squashed=True)
            policies.append(Policy(data.observation_space, data.normaliser, core, space))
        return Learned(tuple(policies)).require_finite(data)


@dataclass(frozen=True)
class _Step:
    learner: TD3

    def __call__(self, state: State, batch: Steps, tick: Tick) -> tuple[State, Array]:
        learner, (states, extra), moves = self.learner, tick.lookup, batch.transitions
        seen = Batch(states[moves.places], jnp.asarray(batch.actions), extra)
        noise_key, own_key = jax.random.split(tick.key)
        noise = learner.target_noise * jax.random.normal(noise_key, batch.actions.shape)
        there, (target_actor, target_critics) = states[moves.following], state.targets
        onward = (actions_of(target_actor, there) + noise.clip(-0.5, 0.5)).clip(-1, 1)
        targets = moves.rewards + moves.discounts * values_of(target_critics, there, onward).min(0)

        def critic_loss(critics: Critics) -> Array:
            values = values_of(critics, seen.states, seen.actions)
            added = learner.regulariser(critics, state.actor.model, values, seen, own_key)
            return ((values - targets) ** 2).mean(1).sum() + added

        critics, loss = state.critics.descend(critic_loss, learner.learning_rate)

        def improved() -> tuple[Trainee[Layers], tuple[Layers, Critics]]:
            actor, _ = state.actor.descend(
                lambda layers: learner.actor_loss(layers, critics.model, seen),
                learner.actor_rate(tick.done),
            )
            latest = (actor.model, critics.model)
            return actor, optax.incremental_update(latest, state.targets, POLYAK)

        due = tick.number % ACTOR_EVERY == ACTOR_EVERY - 1
        actor, followed = jax.lax.cond(due, improved, lambda: (state.actor, state.targets))
        return State(actor, critics, followed), loss


def normalised_gain(values: Array, weight: float) -> Array:
    """The mean of Q, in units of its own size, so that no reward's scale matters."""
    return weight * values.mean() / jax.lax.stop_gradient(jnp.abs(values).mean() + 1e-8)
