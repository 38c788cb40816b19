"""Batch-constrained Q-learning (Fujimoto, Meger and Precup, 2019), and what BEAR takes from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.learners.baselines.per_style import Critics, PerStyleLearner, StyleJob, adam, q_values
from unbraid.learners.baselines.vae import VAE
from unbraid.policy.best_candidate import BestCandidate, perturb
from unbraid.policy.layers import Layers
from unbraid.training.loop import StepContext
from unbraid.training.setting_types import BatchSize, Fraction, Hidden, Positive
from unbraid.training.train_state import TrainState, deep_copy, polyak_update
from unbraid.training.transitions import Transitions

TARGET_CANDIDATES = 10
ACTING_CANDIDATES = 100
MIN_WEIGHT = 0.75


class State(NamedTuple):
    vae: TrainState[VAE]
    perturbation: TrainState[Layers]
    critics: TrainState[Critics]
    targets: tuple[Layers, Critics]


class BCQ(PerStyleLearner, frozen=True):
    """Q-learning over candidates `u + ξ(s, u)`, where `u` is sampled from a VAE of the actions.

    The critics regress on `r + discount · soft_clipped_value`, and the bounded perturbation ξ
    maximises the first critic. The authors' networks are wider, and they draw new latents for
    every action, whereas the greedy policy keeps one set.
    """

    name = "bcq"
    needs_continuous = True

    hidden: Hidden = (128, 128)
    batch_size: BatchSize = 100
    learning_rate: Positive = 1e-3
    max_perturbation: Fraction = 0.05

    def train_style(self, job: StyleJob) -> BestCandidate:
        width, vae = len(job.data.action_space.columns), VAE.of(job)
        noise = job.trainer.rng.standard_normal((ACTING_CANDIDATES, vae.latent_size), np.float32)
        networks = job.network(width, width), tuple(job.network(1, width) for _ in range(2))
        state = State(adam(vae), adam(networks[0]), adam(networks[1]), deep_copy(networks))
        vae, perturbation, critics = (part.model for part in job.train(self, state)[:3])
        return BestCandidate(noise, vae.decoder, critics[0], perturbation, self.max_perturbation)

    def update(
        self, space: ActionSpace, state: State, batch: Transitions, context: StepContext
    ) -> tuple[State, Array]:
        states, actions = jnp.asarray(batch.states), jnp.asarray(space.to_unit(batch.actions))
        vae_key, target_key, actor_key = jax.random.split(context.key, 3)
        rate = self.learning_rate
        vae, _ = state.vae.gradient_step(lambda vae: vae.loss(states, actions, vae_key), rate)

        def candidates(layers: Layers, states: Array, key: Array) -> Array:
            samples = jnp.tanh(vae.model.sample(states, key))
            return perturb(layers, self.max_perturbation, states, samples, jnp)

        next_states = jnp.repeat(batch.next_states, TARGET_CANDIDATES, axis=0)
        next_actions = candidates(state.targets[0], next_states, target_key)
        next_q = q_values(state.targets[1], next_states, next_actions)
        critics, loss = critic_step(state.critics, batch, actions, next_q, rate)

        def perturbation_loss(layers: Layers) -> Array:
            perturbed = candidates(layers, states, actor_key)
            return -q_values(critics.model[:1], states, perturbed).mean()

        perturbation, _ = state.perturbation.gradient_step(perturbation_loss, rate)
        targets = polyak_update((perturbation.model, critics.model), state.targets)
        return State(vae, perturbation, critics, targets), loss


def soft_clipped_value(q: Array) -> Array:
    """Maps Q of shape [critic, row, candidate] to `max_candidate (0.75 · min Q + 0.25 · max Q)`."""
    return (MIN_WEIGHT * q.min(0) + (1 - MIN_WEIGHT) * q.max(0)).max(1)


def critic_step(
    critics: TrainState[Critics], batch: Transitions, actions: Array, next_q: Array, rate: float
) -> tuple[TrainState[Critics], Array]:
    """`next_q` is [critic, candidate], with the candidates of each next state side by side."""
    next_values = soft_clipped_value(next_q.reshape(len(next_q), len(actions), -1))
    td_targets = batch.rewards + batch.discounts * next_values

    def loss(model: Critics) -> Array:
        return ((q_values(model, batch.states, actions) - td_targets) ** 2).mean(1).sum()

    return critics.gradient_step(loss, rate)
