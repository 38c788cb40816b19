"""Bootstrapping error accumulation reduction (Kumar, Fu, Tucker and Levine, 2019)."""

from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.learners.baselines.bcq import TARGET_CANDIDATES, critic_step
from unbraid.learners.baselines.per_style import Critics, PerStyleLearner, StyleJob, adam, q_values
from unbraid.learners.baselines.vae import VAE
from unbraid.models.mlp import least
from unbraid.policy.best_candidate import BestCandidate
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import StepContext
from unbraid.training.setting_types import BatchSize, Hidden, Positive
from unbraid.training.train_state import TrainState, deep_copy, polyak_update
from unbraid.training.transitions import Transitions

Kernel = Literal["laplacian", "gaussian"]

ACTING_CANDIDATES = 10
MMD_SAMPLES = 5
MMD_NOISE_LIMIT = 0.5
MAX_MMD = 0.05
LOG_MULTIPLIER_RANGE = (-5.0, 10.0)
WARMUP_FRACTION = 0.02  # The authors' actor ignores Q for 20,000 of its 1,000,000 steps.


class State(NamedTuple):
    vae: TrainState[VAE]
    actor: TrainState[Layers]
    critics: TrainState[Critics]
    log_multiplier: TrainState[Array]
    targets: tuple[Layers, Critics]


class BEAR(PerStyleLearner, frozen=True):
    """The actor minimises `m · MMD(π, VAE) − min Q`, and dual ascent on m limits the MMD to 0.05.

    The critics learn as in BCQ, from the target actor's samples. As in the authors' code, there
    are two, with no penalty on their variance. Unlike there, the networks are narrow, m starts
    at 1 and not at random, and the greedy policy keeps one set of noise for its candidates.
    """

    name = "bear"
    needs_continuous = True

    hidden: Hidden = (128, 128)
    batch_size: BatchSize = 100
    learning_rate: Positive = 1e-3
    kernel: Kernel = "laplacian"
    bandwidth: Positive = 10.0

    def train_style(self, job: StyleJob) -> BestCandidate:
        width = len(job.data.action_space.columns)
        noise = job.trainer.rng.standard_normal((ACTING_CANDIDATES, width), np.float32)
        actor, critics = job.network(2 * width), tuple(job.network(1, width) for _ in range(2))
        vae, targets = VAE.of(job), deep_copy((actor, critics))
        state = State(adam(vae), adam(actor), adam(critics), adam(jnp.zeros(())), targets)
        state = job.train(self, state)
        return BestCandidate(noise, state.actor.model, state.critics.model[0])

    def update(
        self, space: ActionSpace, state: State, batch: Transitions, context: StepContext
    ) -> tuple[State, Array]:
        states, actions = jnp.asarray(batch.states), jnp.asarray(space.to_unit(batch.actions))
        vae_key, target_key, behaviour_key, actor_key = jax.random.split(context.key, 4)
        rate, (rows, width) = self.learning_rate, actions.shape
        vae, _ = state.vae.gradient_step(lambda vae: vae.loss(states, actions, vae_key), rate)

        noise = jax.random.normal(target_key, (rows, TARGET_CANDIDATES, width))
        next_actions = jnp.tanh(_sample(state.targets[0], batch.next_states, noise))
        next_states = jnp.repeat(batch.next_states, TARGET_CANDIDATES, axis=0)
        next_q = q_values(state.targets[1], next_states, next_actions.reshape(-1, width))
        critics, loss = critic_step(state.critics, batch, actions, next_q, rate)

        repeated = jnp.repeat(states, MMD_SAMPLES, axis=0)
        behaviour = vae.model.sample(repeated, behaviour_key).reshape(rows, MMD_SAMPLES, width)
        noise = jax.random.normal(actor_key, behaviour.shape)
        multiplier = jnp.exp(state.log_multiplier.model)

        def actor_loss(layers: Layers) -> tuple[Array, Array]:
            samples = _sample(layers, states, noise.clip(-MMD_NOISE_LIMIT, MMD_NOISE_LIMIT))
            distance = mmd(behaviour, samples, self.kernel, self.bandwidth).mean()
            q = q_values(critics.model, repeated, jnp.tanh(samples).reshape(-1, width))
            value = least(q.reshape(len(q), rows, MMD_SAMPLES).mean(2)).mean()
            return multiplier * distance - (context.progress > WARMUP_FRACTION) * value, distance

        gradient, distance = jax.grad(actor_loss, has_aux=True)(state.actor.model)
        actor = state.actor.apply_gradients(gradient, rate)
        dual = state.log_multiplier.apply_gradients(multiplier * (MAX_MMD - distance), rate)
        dual = eqx.tree_at(lambda each: each.model, dual, dual.model.clip(*LOG_MULTIPLIER_RANGE))
        targets = polyak_update((actor.model, critics.model), state.targets)
        return State(vae, actor, critics, dual, targets), loss


def _sample(actor: Layers, states: Array | np.ndarray, noise: Array) -> Array:
    """Returns actions before their tanh. They and `noise` are [row, sample, column]."""
    mean, log_std = jnp.split(apply_layers(actor, states, jnp)[:, None], 2, axis=-1)
    return mean + jnp.exp(log_std) * noise


def mmd(first: Array, second: Array, kernel: Kernel, bandwidth: float) -> Array:
    """The maximum mean discrepancy in each row of two samples of shape [row, sample, column]."""

    def similarity(left: Array, right: Array) -> Array:
        gaps = left[:, :, None] - right[:, None]
        distances = (jnp.abs(gaps) if kernel == "laplacian" else gaps**2).sum(-1)
        return jnp.exp(-distances / (2 * bandwidth)).mean((1, 2))

    square = similarity(first, first) + similarity(second, second) - 2 * similarity(first, second)
    return jnp.sqrt(jnp.maximum(square, 0) + 1e-6)
