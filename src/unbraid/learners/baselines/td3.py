"""What TD3+BC and SVR share: a deterministic actor, several critics, and delayed updates."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.learners.baselines.per_style import (
    POLYAK,
    Critics,
    PerStyleLearner,
    StyleTraining,
    copied,
    plain_adam,
    q_values,
)
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training.loop import StepContext
from unbraid.training.train_state import TrainState
from unbraid.training.transitions import Transitions

ACTOR_EVERY = 2


class Batch(NamedTuple):
    states: Array
    actions: Array  # With the recorded range as ±1.
    extra: Any  # Whatever the learner's `prepare` returned.


class State(NamedTuple):
    actor: TrainState[Layers]
    critics: TrainState[Critics]
    targets: tuple[Layers, Critics]


def actions_of(actor: Layers, states: Array) -> Array:
    return jnp.tanh(apply_layers(actor, states, jnp))


class TD3(PerStyleLearner, frozen=True):
    """Fields: docs/settings.md."""

    needs_continuous: ClassVar[bool] = True
    critics: ClassVar[int] = 2
    target_noise: ClassVar[float] = 0.0

    def prepare(self, training: StyleTraining) -> Any:
        return None

    def regulariser(
        self, critics: Critics, actor: Layers, values: Array, batch: Batch, key: Array
    ) -> Array | float:
        return 0.0

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        raise NotImplementedError

    def actor_rate(self, done: Array) -> Array | float:
        return self.learning_rate

    def trained(self, training: StyleTraining) -> MLP:
        space, extra = training.data.action_space, self.prepare(training)
        actor = training.network(0, len(space.columns))
        critics = tuple(training.network(len(space.columns), 1) for _ in range(self.critics))
        state = State(plain_adam(actor), plain_adam(critics), copied((actor, critics)))
        return MLP(training.run(_Step(self, space), state, extra).actor.model, squashed=True)


@dataclass(frozen=True)
class _Step:
    learner: TD3
    space: ActionSpace

    def __call__(
        self, state: State, batch: Transitions, context: StepContext
    ) -> tuple[State, Array]:
        learner, actions = self.learner, jnp.asarray(self.space.to_unit(batch.actions))
        seen = Batch(jnp.asarray(batch.states), actions, context.constants)
        noise_key, own_key = jax.random.split(context.key)
        noise = learner.target_noise * jax.random.normal(noise_key, batch.actions.shape)
        there, (target_actor, target_critics) = jnp.asarray(batch.next_states), state.targets
        onward = (actions_of(target_actor, there) + noise.clip(-0.5, 0.5)).clip(-1, 1)
        targets = batch.rewards + batch.discounts * q_values(target_critics, there, onward).min(0)

        def critic_loss(critics: Critics) -> Array:
            values = q_values(critics, seen.states, seen.actions)
            added = learner.regulariser(critics, state.actor.model, values, seen, own_key)
            return ((values - targets) ** 2).mean(1).sum() + added

        critics, loss = state.critics.gradient_step(critic_loss, learner.learning_rate)

        def improved() -> tuple[TrainState[Layers], tuple[Layers, Critics]]:
            actor, _ = state.actor.gradient_step(
                lambda layers: learner.actor_loss(layers, critics.model, seen),
                learner.actor_rate(context.progress),
            )
            latest = (actor.model, critics.model)
            return actor, optax.incremental_update(latest, state.targets, POLYAK)

        due = context.step % ACTOR_EVERY == ACTOR_EVERY - 1
        actor, followed = jax.lax.cond(due, improved, lambda: (state.actor, state.targets))
        return State(actor, critics, followed), loss


def normalised_gain(values: Array, weight: float) -> Array:
    """The mean of Q, in units of its own size, so that no reward's scale matters."""
    return weight * values.mean() / jax.lax.stop_gradient(jnp.abs(values).mean() + 1e-8)
