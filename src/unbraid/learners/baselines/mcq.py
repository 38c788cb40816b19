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

SAMPLES = 10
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
    actor, and `y*` is `pseudo_target`. Unlike in the authors' code, the VAE follows `hidden`, no
    loss depends on a dataset's name, and `y*` has no floor at zero, which would turn the penalty
    off wherever values are negative.
    """

    name = "mcq"
    needs_continuous = True

    hidden: Hidden = (400, 400)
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
        vae_key, behaviour_key, noise_key = jax.random.split(context.key, 3)
        vae, _ = state.vae.gradient_step(
            lambda vae: vae.loss(states, actions, vae_key, KL_WEIGHT), VAE_LEARNING_RATE
        )

        rows, width = actions.shape
        both, (layers, log_temperature) = jnp.vstack([states, batch.next_states]), state.actor.model
        noise = jax.random.normal(noise_key, (SAMPLES + 1, 2 * rows, width))
        samples, log_densities = sample_tanh_gaussian(apply_layers(layers, both, jnp), noise)
        # The last draw is kept for SAC: its next states for the target, its states for the actor.
        next_q = q_values(state.targets, batch.next_states, samples[-1, rows:]).min(0)
        next_values = next_q - jnp.exp(log_temperature) * log_densities[-1, rows:]
        td_targets = batch.rewards + batch.discounts * next_values

        tiled = jnp.tile(both, (SAMPLES, 1))

        def sampled_q(critics: Critics, samples: Array) -> Array:
            q = q_values(critics, tiled, samples.reshape(len(tiled), width))
            return q.reshape(len(critics), SAMPLES, len(both))

        behaviour = jnp.tanh(vae.model.sample(tiled, behaviour_key))
        ceilings = pseudo_target(sampled_q(state.critics.model, behaviour))

        def loss_of(critics: Critics) -> Array:
            errors = q_values(critics, states, actions) - td_targets
            return critic_loss(errors, sampled_q(critics, samples[:-1]) - ceilings, self.td_weight)

        critics, loss = state.critics.gradient_step(loss_of, self.learning_rate)
        actor, _ = state.actor.gradient_step(
            lambda actor: actor_loss(actor, critics.model, states, noise[-1, :rows]),
            self.learning_rate,
        )
        return State(vae, actor, critics, polyak_update(critics.model, state.targets)), loss


def pseudo_target(q: Array) -> Array:
    """Maps the Q of the VAE's actions, as [critic, sample, row], to `min_critic max_sample Q`."""
    return q.max(1).min(0)


def critic_loss(td_errors: Array, excesses: Array, td_weight: float) -> Array:
    """The first axis of both arrays is the critic. Only a Q above its pseudo-target is lowered."""
    penalty = (jax.nn.relu(excesses) ** 2).mean()
    return len(td_errors) * (td_weight * (td_errors**2).mean() + (1 - td_weight) * penalty)
