"""Advantage-weighted cloning of each style (SORL, Mao et al., 2024, section 4.2)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import jax
import numpy as np
from jaxtyping import Array
from msgspec import field, structs

from unbraid.data.chunks import gather, map_episodes, map_steps, steps_of, subsample
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.learners.bc import BC
from unbraid.models.mlp import StyledMLP
from unbraid.models.policy_model import Weights
from unbraid.training.budget import minimums_for, steps_for_epochs
from unbraid.training.loop import Trainer, batched_map
from unbraid.training.returns import discounted_sums, monte_carlo_returns
from unbraid.training.samplers import step_sampler
from unbraid.training.setting_types import Discount, Fraction, MaxWeight, Positive, Steps
from unbraid.training.supervised import ValueFunction, fit_values

VALUE_EPOCHS = 10
VALUE_STEP_RANGE = (800, 6000)
VALUE_ROUNDS = 8
VALUE_LEARNING_RATE = 2e-3
MIN_SAMPLE_STEPS = 2**21
# A large weight only shifts a continuous action, but it can flip a discrete one. With a cap of 20,
# every style adopts the discrete actions that were rewarded by accident, and the styles converge.
MAX_CONTINUOUS_WEIGHT = 20.0
MAX_DISCRETE_WEIGHT = 4.0


class Advantage(BC, frozen=True):
    """Cloning, with each step weighted by `min(exp(advantage / temperature), max_weight)`.

    The advantage is the λ-return minus the state's value, standardised within each style.
    """

    name = "advantage"
    needs_rewards = True

    advantage: Literal["shared", "per-style"] | None = None
    temperature: Positive | None = None
    max_weight: MaxWeight | None = None
    discount: Discount = 0.995
    td_lambda: Fraction = field(default=0.9, name="trace")
    value_steps: Steps | None = None

    def with_defaults(self, data: Trajectories) -> Self:
        with minimums_for(data):
            steps = steps_for_epochs(data.steps, VALUE_EPOCHS, self.batch_size, *VALUE_STEP_RANGE)
        cap = MAX_DISCRETE_WEIGHT if data.action_space.discrete else MAX_CONTINUOUS_WEIGHT
        # These kinds should stay like the players, and another style's values would mislead them.
        imitates = self.policy in ("flow", "recurrent")
        return structs.replace(
            super().with_defaults(data),
            advantage=self.advantage or ("per-style" if imitates else "shared"),
            temperature=self.temperature or (1.5 if imitates else 1.0),
            value_steps=self.value_steps or steps,
            max_weight=self.max_weight or cap,
        )

    def step_weights(self, data: Trajectories, styles: Assignment, trainer: Trainer) -> Weights:
        assert self.value_steps and self.max_weight and self.temperature
        if not rewards_differ(data):
            trainer.monitor.note("Every step has the same reward, so the styles are only cloned.")
            return np.ones_like
        posterior = np.ones((data.episodes, 1)) if self.advantage == "shared" else styles.posterior
        advantages = self.advantages(data, posterior, trainer._replace(steps=self.value_steps))
        labels, temperature, cap = styles.labels, self.temperature, self.max_weight
        means, stds = _style_moments(data, advantages, labels)

        def weights(rows: np.ndarray) -> np.ndarray:
            style = labels[data.episode_of(rows)]
            standardised = (advantages[rows] - means[style]) / stds[style]
            return advantage_weights(standardised, temperature, cap)

        return weights

    def advantages(self, data: Trajectories, posterior: np.ndarray, trainer: Trainer) -> np.ndarray:
        """Returns each step's advantage, with a value function for each column of `posterior`."""
        # Every round evaluates the whole sample, so its size is limited to what training needs.
        max_steps = max(trainer.steps * trainer.batch_size, MIN_SAMPLE_STEPS)
        sample, episodes = subsample(data, max_steps, posterior.argmax(1), trainer.rng)
        weights = posterior[episodes].astype(np.float32)

        def lambda_returns(value: ValueFunction) -> np.ndarray:
            return map_steps(
                sample, lambda chunk, span: np.add(*self._evaluate(value, chunk, weights[span]))
            )

        def rows_for(targets: Callable[[np.ndarray], np.ndarray]) -> Any:
            return gather(
                sample, lambda i: (sample.states(i), weights[sample.episode_of(i)], targets(i))
            )

        returns = map_steps(sample, lambda chunk, _: monte_carlo_returns(chunk, self.discount))
        sizes = data.state_size, *trainer.hidden, 1
        model = StyledMLP.create(sizes, posterior.shape[1], self.rank, trainer.rng)
        problem = model, returns, lambda_returns, rows_for, step_sampler(sample)
        value = fit_values("fitting values", *problem, trainer, VALUE_ROUNDS, VALUE_LEARNING_RATE)
        return map_steps(data, lambda chunk, span: self._evaluate(value, chunk, posterior[span])[1])

    def _evaluate(
        self, value: ValueFunction, data: Trajectories, posterior: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each step's value and advantage."""

        def predict(states: Any, style: np.ndarray) -> np.ndarray:
            outputs = batched_map(partial(_values, value.model), states, style)
            return value.centre + value.scale * outputs.astype(float)

        style = np.eye(posterior.shape[1], dtype="f")[posterior.argmax(1)]
        values = predict(gather(data, data.states), data.per_step(style))
        final_values = predict(data.final_states(), style) * ~data.terminated
        return values, advantages_from(
            data.step_rewards(), values, final_values, data.lengths, self.discount, self.td_lambda
        )


def advantage_weights(advantages: np.ndarray, temperature: float, cap: float) -> np.ndarray:
    """Returns `exp(A / λ)` of SORL's equation 9, but at most `cap`."""
    return np.exp(np.minimum(advantages / temperature, np.log(cap)))


def advantages_from(
    rewards: np.ndarray,
    values: np.ndarray,
    final_values: np.ndarray,
    lengths: np.ndarray,
    discount: float,
    td_lambda: float,
) -> np.ndarray:
    """Returns `A_t = Σ_k (γλ)^k · TD error[t + k]`. `final_values` must be 0 after termination."""
    next_values = np.append(values[1:], 0)
    next_values[lengths.cumsum() - 1] = final_values
    return discounted_sums(rewards + discount * next_values - values, lengths, discount * td_lambda)


def rewards_differ(data: Trajectories) -> bool:
    """Returns whether rewards vary, or are a non-zero constant in episodes that can terminate."""
    rewards = data.step_rewards()
    return bool(np.ptp(rewards) or (rewards[0] and data.terminated.any()))


def _style_moments(
    data: Trajectories, values: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each style's mean and standard deviation. The latter is 1 for constant values."""
    sizes = np.bincount(labels, data.lengths)
    means = np.bincount(labels, np.add.reduceat(values, data.starts)) / sizes

    def squares(chunk: Trajectories, episodes: slice) -> np.ndarray:
        centred = values[steps_of(data, episodes)] - chunk.per_step(means[labels[episodes]])
        return np.add.reduceat(centred**2, chunk.starts)

    stds = np.sqrt(np.bincount(labels, map_episodes(data, squares)) / sizes)
    return means, np.where(stds > 0, stds, 1)


@jax.jit
def _values(network: StyledMLP, states: Array, style: Array) -> Array:
    return network(states, style)[:, 0]
