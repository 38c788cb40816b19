"""Mildly conservative Q-learning (Lyu, Ma, Li and Lu, 2022), after its authors' code."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.learners.baselines.per_style import Critics, PerStyleLearner, StyleJob, adam, q_values
from unbraid.learners.baselines.sac import Actor, actor_loss, greedy_policy, sample_tanh_gaussian
from unbraid.learners.baselines.vae import VAE
from unbraid.policy.layers import apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training.loop import StepContext
from unbraid.training.setting_types import Fraction, Hidden
from unbraid.training.train_state import TrainState, deep_copy, polyak_update
from unbraid.training.transitions import Transitions

VAE_SAMPLES = 10
# The penalty is a mean, so fewer terms keep its expected gradient. The authors use every state
# and next state, with 10 of the actor's actions in each, which is nine tenths of a step's work.
PENALTY_STRIDE = 4
ACTOR_SAMPLES = 2
VAE_LEARNING_RATE = 1e-3
KL_WEIGHT = 2.0  # The authors add two sums, and there are twice as many latents as columns.


class State(NamedTuple):
    vae: TrainState[VAE]
    actor: TrainState[Actor]
    critics: TrainState[Critics]
    targets: Critics


class MCQ(PerStyleLearner, frozen=True):
    """SAC whose critics minimise `λ · (Q(s, a) − y)² + (1 − λ) · max(Q(x, u) − y*(x), 0)²`.

    λ is `td_weight`, `y` is SAC's target, `x` is a state or a next state, `u` is sampled from the
    actor, and `y*` is `pseudo_target`. Unlike in the authors' code, the networks are narrow, no
    loss depends on a dataset's name, and `y*` has no floor at zero, which would turn the penalty
    off wherever values are negative.
    """

    name = "mcq"
    needs_continuous = True

    hidden: Hidden = (128, 128)
    td_weight: Fraction = 0.7

    def train_style(self, job: StyleJob) -> MLP:
        width = len(job.data.action_space.columns)
        critics = tuple(job.network(1, width) for _ in range(2))
        actor = job.network(2 * width), jnp.zeros(())
        state = State(adam(VAE.of(job)), adam(actor), adam(critics), deep_copy(critics))
        return greedy_policy(job.train(self, state).actor.model)

    def update(
        self, space: ActionSpace, state: State, batch: Transitions, context: StepContext
    ) -> tuple[State, Array]:
        states, actions = jnp.asarray(batch.states), jnp.asarray(space.to_unit(batch.actions))
        vae_key, sac_key, penalty_key, behaviour_key = jax.random.split(context.key, 4)
        vae, _ = state.vae.gradient_step(
            lambda vae: vae.loss(states, actions, vae_key, KL_WEIGHT), VAE_LEARNING_RATE
        )

        layers, log_temperature = state.actor.model
        next_noise, actor_noise = jax.random.normal(sac_key, (2, *actions.shape))
        next_policy = apply_layers(layers, batch.next_states, jnp)
        next_actions, log_densities = sample_tanh_gaussian(next_policy, next_noise)
        next_q = q_values(state.targets, batch.next_states, next_actions).min(0)
        next_values = next_q - jnp.exp(log_temperature) * log_densities
        td_targets = batch.rewards + batch.discounts * next_values

        penalised = jnp.vstack([states[::PENALTY_STRIDE], batch.next_states[1::PENALTY_STRIDE]])
        noise = jax.random.normal(penalty_key, (ACTOR_SAMPLES, len(penalised), actions.shape[1]))
        samples, _ = sample_tanh_gaussian(apply_layers(layers, penalised, jnp), noise)
        behaviour = vae.model.sample(jnp.tile(penalised, (VAE_SAMPLES, 1)), behaviour_key)
        ceilings = pseudo_target(_q_of_samples(state.critics.model, penalised, jnp.tanh(behaviour)))

        def loss_of(critics: Critics) -> Array:
            errors = q_values(critics, states, actions) - td_targets
            excesses = _q_of_samples(critics, penalised, jnp.vstack(samples)) - ceilings
            return critic_loss(errors, excesses, self.td_weight)

        critics, loss = state.critics.gradient_step(loss_of, self.learning_rate)
        actor, _ = state.actor.gradient_step(
            lambda actor: actor_loss(actor, critics.model, states, actor_noise),
            self.learning_rate,
        )
        return State(vae, actor, critics, polyak_update(critics.model, state.targets)), loss


def _q_of_samples(critics: Critics, states: Array, actions: Array) -> Array:
    """Returns Q as [critic, sample, row]. `actions` has the first sample of all rows first."""
    q = q_values(critics, jnp.tile(states, (len(actions) // len(states), 1)), actions)
    return q.reshape(len(critics), -1, len(states))


def pseudo_target(q: Array) -> Array:
    """Maps the Q of the VAE's actions, as [critic, sample, row], to `min_critic max_sample Q`."""
    return q.max(1).min(0)


def critic_loss(td_errors: Array, excesses: Array, td_weight: float) -> Array:
    """The first axis of both arrays is the critic. Only a Q above its pseudo-target is lowered."""
    penalty = (jax.nn.relu(excesses) ** 2).mean()
    return len(td_errors) * (td_weight * (td_errors**2).mean() + (1 - td_weight) * penalty)
