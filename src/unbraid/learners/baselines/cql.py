"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine, 2020), in its form CQL(H)."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import logsumexp
from jaxtyping import Array
from msgspec import structs

from unbraid.data.actions import ActionSpace
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.learners.baselines.per_style import Critics, PerStyleLearner, StyleJob, adam, q_values
from unbraid.learners.baselines.sac import Actor, actor_loss, greedy_policy, sample_tanh_gaussian
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training.loop import StepContext
from unbraid.training.setting_types import Hidden, NonNegative
from unbraid.training.train_state import TrainState, deep_copy, polyak_update
from unbraid.training.transitions import Transitions

SAMPLES = 10  # The number of actions from each of three proposal distributions.
GRADIENT_SAMPLES = 5
CACHE_ROWS = 32
ACTOR_RATE_FACTOR = 1 / 3


class State(NamedTuple):
    actor: TrainState[Actor]
    critics: TrainState[Critics]
    targets: Critics


class CQL(PerStyleLearner, frozen=True):
    """Adds `alpha · (log Σ_u exp Q(s, u) − Q(s, a))` to the loss of Q-learning.

    For continuous actions it builds on SAC, and estimates the sum by importance sampling. For
    discrete actions it builds on double DQN. Each discrete column has a Q, and these are added.
    """

    name = "cql"

    hidden: Hidden = (256, 256, 256)
    alpha: NonNegative | None = None

    def with_defaults(self, data: Trajectories) -> Self:
        if data.action_kind == "hybrid":
            raise InputError("The learner cql does not support hybrid actions. Use --learner iql.")
        default = 5.0 if data.action_kind == "continuous" else 1.0
        alpha = default if self.alpha is None else self.alpha
        return structs.replace(super().with_defaults(data), alpha=alpha)

    def train_style(self, job: StyleJob) -> MLP:
        space = job.data.action_space
        if space.discrete:
            critic = job.network(sum(space.output_sizes))
            return MLP(job.train(self, (adam(critic), deep_copy(critic)))[0].model)
        width = len(space.columns)
        critics = tuple(job.network(1, width) for _ in range(2))
        actor = job.network(2 * width), jnp.zeros(())
        state = job.train(self, State(adam(actor), adam(critics), deep_copy(critics)))
        return greedy_policy(state.actor.model)

    def update(
        self, space: ActionSpace, state: Any, batch: Transitions, context: StepContext
    ) -> tuple[Any, Array]:
        if space.discrete:
            return self._update_dqn(space, state, batch)
        return self._update_sac(space, state, batch, context.key)

    def _update_sac(
        self, space: ActionSpace, state: State, batch: Transitions, key: Array
    ) -> tuple[State, Array]:
        states, actions = jnp.asarray(batch.states), jnp.asarray(space.to_unit(batch.actions))
        noise_key, uniform_key, offset_key = jax.random.split(key, 3)
        noise = jax.random.normal(noise_key, (2 * SAMPLES + 2, *actions.shape))
        policy = apply_layers(state.actor.model[0], states, jnp)
        next_policy = apply_layers(state.actor.model[0], batch.next_states, jnp)
        next_actions, _ = sample_tanh_gaussian(next_policy, noise[0])
        next_q = q_values(state.targets, batch.next_states, next_actions).min(0)
        td_targets = batch.rewards + batch.discounts * next_q

        uniform = jax.random.uniform(uniform_key, (SAMPLES, *actions.shape), minval=-1)
        proposals = (
            sample_tanh_gaussian(policy, noise[2 : 2 + SAMPLES]),
            sample_tanh_gaussian(next_policy, noise[2 + SAMPLES :]),
            (uniform, jnp.full(uniform.shape[:2], -actions.shape[1] * np.log(2))),
        )
        samples, log_densities = map(jnp.concatenate, zip(*proposals, strict=True))
        samples, offsets = samples.swapaxes(0, 1), jax.random.uniform(offset_key, (len(states), 1))
        all_scores = _q_in_blocks(state.critics.model, states, samples) - log_densities.T

        def critic_loss(critics: Critics) -> Array:
            assert self.alpha is not None
            total = jnp.zeros(())
            for critic, scores in zip(critics, all_scores, strict=True):
                kept = jnp.take_along_axis(samples, resample(scores, offsets)[..., None], 1)
                q = _q_of_samples((critic,), states, jnp.hstack([actions[:, None], kept]))[0]
                # `gap` gets its value from all the samples, and its gradient from the kept ones.
                kept_q = q[:, 1:].mean(1)
                gap = logsumexp(scores, 1) + kept_q - jax.lax.stop_gradient(kept_q) - q[:, 0]
                total += ((q[:, 0] - td_targets) ** 2 + self.alpha * gap).mean()
            return total

        critics, loss = state.critics.gradient_step(critic_loss, self.learning_rate)
        actor, _ = state.actor.gradient_step(
            lambda actor: actor_loss(actor, critics.model, states, noise[1]),
            ACTOR_RATE_FACTOR * self.learning_rate,
        )
        return State(actor, critics, polyak_update(critics.model, state.targets)), loss

    def _update_dqn(self, space: ActionSpace, state: Any, batch: Transitions) -> tuple[Any, Array]:
        (critic, target), next_step = state, (batch.next_states, batch.next_legal)

        def q_columns(layers: Layers, states: np.ndarray, legal: np.ndarray) -> list[Array]:
            outputs = masked(space, apply_layers(layers, states, jnp), legal, jnp)
            return split_outputs(space, outputs, jnp)[2]

        def total_q(columns: list[Array], actions: list[Array]) -> Array:
            terms = [
                jnp.where(ids[:, None] == jnp.arange(q.shape[1]), q, 0).sum(1)
                for q, ids in zip(columns, actions, strict=True)
            ]
            return jnp.stack(terms).sum(0)

        greedy = [q.argmax(1) for q in q_columns(critic.model, *next_step)]
        next_q = total_q(q_columns(target, *next_step), greedy)
        td_targets = batch.rewards + batch.discounts * next_q

        def critic_loss(layers: Layers) -> Array:
            assert self.alpha is not None
            columns = q_columns(layers, batch.states, batch.legal)
            q = total_q(columns, list(batch.actions.T))
            gap = sum(logsumexp(column, 1) for column in columns) - q
            return (optax.huber_loss(q, td_targets) + self.alpha * gap).mean()

        critic, loss = critic.gradient_step(critic_loss, self.learning_rate)
        return (critic, polyak_update(critic.model, target)), loss


def resample(scores: Array, offsets: Array) -> Array:
    """Resamples indices systematically from each row's softmax, given uniform `offsets`.

    The gradient of `log Σ exp` is a softmax-weighted mean, which these indices estimate without
    bias. Skipping the backward pass of the other samples halves the time of a step.
    """
    cdf = jax.nn.softmax(scores) @ np.triu(np.ones((scores.shape[1],) * 2, np.float32))
    points = (offsets + np.arange(GRADIENT_SAMPLES)) / GRADIENT_SAMPLES
    return (cdf[:, None, :-1] <= points[..., None]).sum(-1)


def _q_of_samples(critics: Critics, states: Array, samples: Array) -> Array:
    """Maps actions of shape [row, sample, column] to Q of shape [critic, row, sample]."""
    repeated = jnp.repeat(states, samples.shape[1], axis=0)
    q = q_values(critics, repeated, samples.reshape(len(repeated), -1))
    return q.reshape(len(critics), *samples.shape[:2])


def _q_in_blocks(critics: Critics, states: Array, samples: Array) -> Array:
    """Evaluates a few rows at a time, so that the hidden layers stay in a CPU's cache."""
    if jax.default_backend() != "cpu" or len(states) % CACHE_ROWS:
        return _q_of_samples(critics, states, samples)
    blocks = [array.reshape(-1, CACHE_ROWS, *array.shape[1:]) for array in (states, samples)]
    return jnp.hstack(list(jax.lax.map(lambda block: _q_of_samples(critics, *block), blocks)))
