"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022)."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from msgspec import Meta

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
from unbraid.models.distributions import log_likelihood
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training.loop import StepContext
from unbraid.training.setting_types import Positive
from unbraid.training.train_state import TrainState, warmup_cosine
from unbraid.training.transitions import Transitions

RETURN_SPAN = 1000.0


class State(NamedTuple):
    actor: TrainState[Layers]
    value: TrainState[Layers]
    critics: TrainState[Critics]
    targets: Critics


class IQL(PerStyleLearner, frozen=True):
    """V is an upper expectile of Q over the recorded actions, and Q follows `r + discount · V(s')`.

    The actor clones, with each step weighted by `min(exp(beta · (Q − V)), max_weight)`. Rewards
    are scaled so that the recorded returns span 1,000. Fields: docs/settings.md.
    """

    name: ClassVar[str] = "iql"

    expectile: Annotated[float, Meta(gt=0, lt=1)] = 0.7
    beta: Positive = 3.0
    max_weight: Annotated[float, Meta(ge=1, le=1e6)] = 100.0

    def trained(self, training: StyleTraining) -> MLP:
        space, returns = training.data.action_space, np.asarray(training.data.returns)
        size = np.abs(returns).max() or RETURN_SPAN
        # Where every episode earns about the same, that amount is the scale.
        span = np.ptp(returns) if np.ptp(returns) > 0.01 * size else size
        critics = tuple(training.network(sum(space.output_sizes[1:]), 1) for _ in range(2))
        actor, value = training.network(0, sum(space.output_sizes)), training.network(0, 1)
        state = State(plain_adam(actor), plain_adam(value), plain_adam(critics), copied(critics))
        state = training.run(_Step(self, space), state, np.float32(RETURN_SPAN / span))
        return MLP(_one_deviation(jax.device_get(state.actor.model), space))


def expectile_loss(differences: Array, expectile: float) -> Array:
    return (jnp.where(differences > 0, expectile, 1 - expectile) * differences**2).mean()


def _one_deviation(actor: Layers, space: ActionSpace) -> Layers:
    """As published, a Gaussian's deviation does not depend on the state."""
    (weight, bias), ranges = actor[-1], len(space.continuous)
    kept = np.ones(len(bias), np.float32)
    kept[ranges : 2 * ranges] = 0
    return (*actor[:-1], (weight * kept, bias))


@dataclass(frozen=True)
class _Step:
    learner: IQL
    space: ActionSpace

    def __call__(
        self, state: State, batch: Transitions, context: StepContext
    ) -> tuple[State, Array]:
        learner, states, rate = self.learner, batch.states, self.learner.learning_rate
        vectors = self.space.as_vectors(batch.actions, jnp)
        worth = q_values(state.targets, states, vectors).min(0)

        def value_loss(layers: Layers) -> tuple[Array, Array]:
            advantages = worth - apply_layers(layers, states, jnp)[:, 0]
            return expectile_loss(advantages, learner.expectile), advantages

        # The actor reuses these advantages, from before V's step, and so saves a pass.
        gradient, advantages = jax.grad(value_loss, has_aux=True)(state.value.model)
        weights = jnp.exp(jnp.minimum(learner.beta * advantages, np.log(learner.max_weight)))
        onward = apply_layers(state.value.model, batch.next_states, jnp)[:, 0]
        targets = context.constants * batch.rewards + batch.discounts * onward

        def actor_loss(layers: Layers) -> Array:
            outputs = apply_layers(_one_deviation(layers, self.space), states, jnp)
            actions, legal = jnp.asarray(batch.actions), jnp.asarray(batch.legal)
            return -(weights * log_likelihood(self.space, outputs, actions, legal)).mean()

        def critic_loss(critics: Critics) -> Array:
            return ((q_values(critics, states, vectors) - targets) ** 2).mean(1).sum()

        actor, _ = state.actor.gradient_step(actor_loss, warmup_cosine(rate, context.progress))
        critics, loss = state.critics.gradient_step(critic_loss, rate)
        followed = optax.incremental_update(critics.model, state.targets, POLYAK)
        return State(actor, state.value.apply_gradients(gradient, rate), critics, followed), loss
