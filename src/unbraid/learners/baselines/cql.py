"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine, 2020), in its form CQL(H)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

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
from unbraid.learners.baselines.per_style import (
    POLYAK,
    Critics,
    PerStyleLearner,
    StyleTraining,
    copied,
    plain_adam,
    q_values,
)
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training import setting_types
from unbraid.training.loop import StepContext
from unbraid.training.train_state import TrainState
from unbraid.training.transitions import Transitions

SAMPLES = 10  # From each of three sources.
LOG_STD_RANGE = (-5.0, 2.0)
KEPT = 5  # Of those probes, for the gradient.
PIECE_ROWS = 32
ACTOR_RATE = 1 / 3  # Of the critics'.


class CQL(PerStyleLearner, frozen=True):
    """Q-learning, plus `alpha · (log Σ_u exp Q(s, u) − Q(s, a))`. Fields: docs/settings.md.

    Continuous actions build on SAC, and the sum is estimated by importance sampling. Discrete ones
    build on double DQN; several choices at once each have a Q, and those add up.
    """

    name: ClassVar[str] = "cql"

    hidden: setting_types.Hidden = (256, 256, 256)
    alpha: setting_types.NonNegative | None = None

    def with_defaults(self, data: Trajectories) -> Self:
        if data.action_kind == "hybrid":
            raise InputError("The learner cql cannot serve hybrid actions. Use --learner iql.")
        usual = 5.0 if data.action_kind == "continuous" else 1.0
        sized = super().with_defaults(data)
        return structs.replace(sized, alpha=usual if self.alpha is None else self.alpha)

    def trained(self, training: StyleTraining) -> MLP:
        assert self.alpha is not None
        space = training.data.action_space
        settings = (space, self.alpha, self.learning_rate)
        if space.discrete:
            critic = training.network(0, sum(space.output_sizes))
            return MLP(
                training.run(_ChoiceStep(*settings), (plain_adam(critic), copied(critic)))[0].model
            )
        width = len(space.columns)
        critics = tuple(training.network(width, 1) for _ in range(2))
        actor, temperature = training.network(0, 2 * width), jnp.zeros(())
        state = _State(plain_adam((actor, temperature)), plain_adam(critics), copied(critics))
        *hidden, (weight, bias) = jax.device_get(
            training.run(_AmountStep(*settings), state).actor.model[0]
        )
        return MLP((*hidden, (weight[:, :width], bias[:width])), squashed=True)


def squashed_draws(outputs: Array, noise: Array) -> tuple[Array, Array]:
    """tanh of Gaussian draws, and their log densities. `noise` may have a leading axis of draws."""
    mean, log_std = jnp.split(outputs, 2, axis=-1)
    log_std = log_std.clip(*LOG_STD_RANGE)
    drawn = mean + noise * jnp.exp(log_std)
    stretch = 2 * (np.log(2) - drawn - jax.nn.softplus(-2 * drawn))
    densities = -(noise**2 + np.log(2 * np.pi)) / 2 - log_std - stretch
    return jnp.tanh(drawn), densities.sum(-1)


class _State(NamedTuple):
    actor: TrainState[tuple[Layers, Array]]  # With the log of SAC's temperature.
    critics: TrainState[Critics]
    targets: Critics


@dataclass(frozen=True)
class _AmountStep:
    space: ActionSpace
    alpha: float
    learning_rate: float

    def __call__(
        self, state: _State, batch: Transitions, context: StepContext
    ) -> tuple[_State, Array]:
        actions = jnp.asarray(self.space.to_unit(batch.actions))
        states, there = jnp.asarray(batch.states), batch.next_states
        noise_key, uniform_key, pick_key = jax.random.split(context.key, 3)
        noise = jax.random.normal(noise_key, (2 * SAMPLES + 2, *actions.shape))
        here, onward = (apply_layers(state.actor.model[0], each, jnp) for each in (states, there))
        following, _ = squashed_draws(onward, noise[0])
        worth = q_values(state.targets, there, following).min(0)
        targets = batch.rewards + batch.discounts * worth

        uniform = jax.random.uniform(uniform_key, (SAMPLES, *actions.shape), minval=-1)
        sources = (
            squashed_draws(here, noise[2 : 2 + SAMPLES]),
            squashed_draws(onward, noise[2 + SAMPLES :]),
            (uniform, jnp.full(uniform.shape[:2], -actions.shape[1] * np.log(2))),
        )
        probes, densities = map(jnp.concatenate, zip(*sources, strict=True))
        probes, places = probes.swapaxes(0, 1), jax.random.uniform(pick_key, (len(states), 1))
        scores = _probed(state.critics.model, states, probes) - densities.T

        def critic_loss(critics: Critics) -> Array:
            total = jnp.zeros(())
            for critic, own in zip(critics, scores, strict=True):
                kept = jnp.take_along_axis(probes, resampled(own, places)[..., None], 1)
                values = _values_at((critic,), states, jnp.hstack([actions[:, None], kept]))[0]
                # The value is the whole sum's, and the gradient that of the kept probes.
                pushed = values[:, 1:].mean(1)
                gap = logsumexp(own, 1) + pushed - jax.lax.stop_gradient(pushed) - values[:, 0]
                total += ((values[:, 0] - targets) ** 2 + self.alpha * gap).mean()
            return total

        critics, loss = state.critics.gradient_step(critic_loss, self.learning_rate)

        def actor_loss(model: tuple[Layers, Array]) -> Array:
            own, density = squashed_draws(apply_layers(model[0], states, jnp), noise[1])
            temperature = jax.lax.stop_gradient(jnp.exp(model[1]))
            # The temperature aims at an entropy of −1 for each column.
            tuning = -model[1] * jax.lax.stop_gradient(density.mean() - own.shape[1])
            gain = q_values(critics.model, states, own).min(0)
            return (temperature * density - gain).mean() + tuning

        actor, _ = state.actor.gradient_step(actor_loss, ACTOR_RATE * self.learning_rate)
        followed = optax.incremental_update(critics.model, state.targets, POLYAK)
        return _State(actor, critics, followed), loss


def resampled(scores: Array, places: Array) -> Array:
    """[row, KEPT]: systematic draws from the softmax of each row. `places` are uniform, [row, 1].

    The gradient of `log Σ exp` is the softmax's mean of its terms' gradients. These draws give it
    without bias, and spare the other probes their backward pass, which is half of a step's time.
    """
    marks = jax.nn.softmax(scores) @ np.triu(np.ones((scores.shape[1],) * 2, np.float32))
    points = (places + np.arange(KEPT)) / KEPT
    return (marks[:, None, :-1] <= points[..., None]).sum(-1)


def _values_at(critics: Critics, states: Array, actions: Array) -> Array:
    """[critic, row, action], of actions that are [row, action, column]."""
    repeated = jnp.repeat(states, actions.shape[1], axis=0)
    values = q_values(critics, repeated, actions.reshape(len(repeated), -1))
    return values.reshape(len(critics), *actions.shape[:2])


def _probed(critics: Critics, states: Array, probes: Array) -> Array:
    """`_values_at`, a few rows at a time, so that the hidden layers stay in a CPU's cache."""
    if jax.default_backend() != "cpu" or len(states) % PIECE_ROWS:
        return _values_at(critics, states, probes)
    cut = [each.reshape(-1, PIECE_ROWS, *each.shape[1:]) for each in (states, probes)]
    return jnp.hstack(list(jax.lax.map(lambda piece: _values_at(critics, *piece), cut)))


@dataclass(frozen=True)
class _ChoiceStep:
    space: ActionSpace
    alpha: float
    learning_rate: float

    def __call__(
        self, state: tuple[TrainState[Layers], Layers], batch: Transitions, context: StepContext
    ) -> tuple[tuple[TrainState[Layers], Layers], Array]:
        (critic, target), there = state, (batch.next_states, batch.next_legal)

        def values(layers: Layers, states: np.ndarray, legal: np.ndarray) -> list[Array]:
            outputs = apply_layers(layers, states, jnp)
            outputs = masked(self.space, outputs, legal, jnp)
            return split_outputs(self.space, outputs, jnp)[2]

        def of(branches: list[Array], chosen: list[Array]) -> Array:
            picked = (
                jnp.where(ids[:, None] == jnp.arange(own.shape[1]), own, 0).sum(1)
                for own, ids in zip(branches, chosen, strict=True)
            )
            return jnp.stack(list(picked)).sum(0)

        greedy = [each.argmax(1) for each in values(critic.model, *there)]
        targets = batch.rewards + batch.discounts * of(values(target, *there), greedy)

        def critic_loss(layers: Layers) -> Array:
            branches = values(layers, batch.states, batch.legal)
            own = of(branches, list(jnp.asarray(batch.actions).T))
            gap = sum(logsumexp(each, 1) for each in branches) - own
            return (optax.huber_loss(own, targets) + self.alpha * gap).mean()

        critic, loss = critic.gradient_step(critic_loss, self.learning_rate)
        return (critic, optax.incremental_update(critic.model, target, POLYAK)), loss
