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
    Course,
    Critics,
    PerStyle,
    Steps,
    copied,
    published,
    values_of,
)
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training.loop import Tick
from unbraid.training.train_state import Trainee

ACTOR_EVERY = 2


class Batch(NamedTuple):
    states: Array
    actions: Array  # With the recorded range as ±1.
    extra: Any  # Whatever the learner's `prepare` returned.


class State(NamedTuple):
    actor: Trainee[Layers]
    critics: Trainee[Critics]
    targets: tuple[Layers, Critics]


def actions_of(actor: Layers, states: Array) -> Array:
    return jnp.tanh(apply_layers(actor, states, jnp))


class TD3(PerStyle, frozen=True, forbid_unknown_fields=True):
    """Fields: docs/settings.md."""

    needs_continuous: ClassVar[bool] = True
    critics: ClassVar[int] = 2
    target_noise: ClassVar[float] = 0.0

    def prepare(self, course: Course) -> Any:
        return None

    def regulariser(
        self, critics: Critics, actor: Layers, values: Array, batch: Batch, key: Array
    ) -> Array | float:
        return 0.0

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        raise NotImplementedError

    def actor_rate(self, done: Array) -> Array | float:
        return self.learning_rate

    def trained(self, course: Course) -> MLP:
        space, extra = course.data.action_space, self.prepare(course)
        actor = course.network(0, len(space.columns))
        critics = tuple(course.network(len(space.columns), 1) for _ in range(self.critics))
        state = State(published(actor), published(critics), copied((actor, critics)))
        return MLP(course.run(_Step(self, space), state, extra).actor.model, squashed=True)


@dataclass(frozen=True)
class _Step:
    learner: TD3
    space: ActionSpace

    def __call__(self, state: State, batch: Steps, tick: Tick) -> tuple[State, Array]:
        learner, actions = self.learner, jnp.asarray(self.space.to_unit(batch.actions))
        seen = Batch(jnp.asarray(batch.states), actions, tick.lookup)
        noise_key, own_key = jax.random.split(tick.key)
        noise = learner.target_noise * jax.random.normal(noise_key, batch.actions.shape)
        there, (target_actor, target_critics) = jnp.asarray(batch.following), state.targets
        onward = (actions_of(target_actor, there) + noise.clip(-0.5, 0.5)).clip(-1, 1)
        targets = batch.rewards + batch.discounts * values_of(target_critics, there, onward).min(0)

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
