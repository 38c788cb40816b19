"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022)."""

from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from msgspec import Meta

from unbraid.data.actions import ActionSpace
from unbraid.learners.baselines.per_style import Critics, PerStyleLearner, StyleJob, adam, q_values
from unbraid.models.distributions import log_likelihood
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training.loop import StepContext
from unbraid.training.setting_types import MaxWeight, Positive
from unbraid.training.train_state import TrainState, deep_copy, polyak_update, warmup_cosine
from unbraid.training.transitions import Transitions

RETURN_SPAN = 1000.0  # Rewards are scaled so that the recorded returns span this much.


class State(NamedTuple):
    actor: TrainState[Layers]
    value: TrainState[Layers]
    critics: TrainState[Critics]
    targets: Critics


class IQL(PerStyleLearner, frozen=True):
    """Fits V to an upper expectile of Q over the recorded actions, and Q to `r + discount · V(s')`.

    The actor is cloned, with each step weighted by `min(exp(beta · (Q − V)), max_weight)`.
    """

    name = "iql"

    expectile: Annotated[float, Meta(gt=0, lt=1)] = 0.7
    beta: Positive = 3.0
    max_weight: MaxWeight = 100.0

    def train_style(self, job: StyleJob) -> MLP:
        space, returns = job.data.action_space, np.asarray(job.data.returns)
        size = np.abs(returns).max() or RETURN_SPAN
        # If all returns are nearly equal, their size sets the scale.
        span = np.ptp(returns) if np.ptp(returns) > 0.01 * size else size
        action_size = sum(space.output_sizes[1:])  # The width of `space.as_vectors`.
        critics = tuple(job.network(1, action_size) for _ in range(2))
        actor, value = job.network(sum(space.output_sizes)), job.network(1)
        state = State(adam(actor), adam(value), adam(critics), deep_copy(critics))
        state = job.train(self, state, constants=np.float32(RETURN_SPAN / span))
        return MLP(_with_constant_std(state.actor.model, space))

    def update(
        self, space: ActionSpace, state: State, batch: Transitions, context: StepContext
    ) -> tuple[State, Array]:
        states, rate, reward_scale = batch.states, self.learning_rate, context.constants
        action_vectors = space.as_vectors(batch.actions, jnp)
        q = q_values(state.targets, states, action_vectors).min(0)

        def value_loss(layers: Layers) -> tuple[Array, Array]:
            advantages = q - apply_layers(layers, states, jnp)[:, 0]
            return expectile_loss(advantages, self.expectile), advantages

        # The actor reuses these advantages, from before V's update, to save a forward pass.
        gradient, advantages = jax.grad(value_loss, has_aux=True)(state.value.model)
        weights = jnp.exp(jnp.minimum(self.beta * advantages, np.log(self.max_weight)))
        next_values = apply_layers(state.value.model, batch.next_states, jnp)[:, 0]
        td_targets = reward_scale * batch.rewards + batch.discounts * next_values

        def actor_loss(layers: Layers) -> Array:
            outputs = apply_layers(_with_constant_std(layers, space), states, jnp)
            return -(weights * log_likelihood(space, outputs, batch.actions, batch.legal)).mean()

        def critic_loss(critics: Critics) -> Array:
            return ((q_values(critics, states, action_vectors) - td_targets) ** 2).mean(1).sum()

        actor, _ = state.actor.gradient_step(actor_loss, warmup_cosine(rate, context.progress))
        critics, loss = state.critics.gradient_step(critic_loss, rate)
        targets = polyak_update(critics.model, state.targets)
        return State(actor, state.value.apply_gradients(gradient, rate), critics, targets), loss


def expectile_loss(differences: Array, expectile: float) -> Array:
    return (jnp.where(differences > 0, expectile, 1 - expectile) * differences**2).mean()


def _with_constant_std(actor: Layers, space: ActionSpace) -> Layers:
    """Makes the standard deviations independent of the state, as in the published algorithm."""
    (weight, bias), width = actor[-1], len(space.continuous)
    mask = np.ones(len(bias), np.float32)
    mask[width : 2 * width] = 0
    return (*actor[:-1], (weight * mask, bias))
