"""Advantages from a value network fitted to λ-returns."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from unbraid.data.chunks import gather, map_steps, subsample
from unbraid.data.trajectories import Trajectories
from unbraid.models.adapters import StyledMLP
from unbraid.training.loop import Sizes, batched_map
from unbraid.training.monitor import Monitor
from unbraid.training.returns import discounted_sums, monte_carlo_returns
from unbraid.training.samplers import step_sampler
from unbraid.training.value_fitting import ValueFunction, fit_values

ROUNDS = 8
MIN_ROWS = 2**21
LEARNING_RATE = 2e-3


def advantages_from(
    rewards: np.ndarray,
    values: np.ndarray,
    final_values: np.ndarray,
    lengths: np.ndarray,
    discount: float,
    td_lambda: float,
) -> np.ndarray:
    """λ-returns minus `values`. `final_values` follow each episode: 0 after a true end."""
    following = np.append(values[1:], 0)
    following[lengths.cumsum() - 1] = final_values
    return discounted_sums(rewards + discount * following - values, lengths, discount * td_lambda)


def estimate_advantages(
    data: Trajectories,
    posterior: np.ndarray,
    sizes: Sizes,
    rank: int,
    discount: float,
    td_lambda: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> np.ndarray:
    """Each step's advantage, with one value function for each column of `posterior`."""
    # Every round evaluates all of the sample, so it should not be much more than training uses.
    max_steps = max(sizes.steps * sizes.batch_size, MIN_ROWS)
    sample, episodes = subsample(data, max_steps, posterior.argmax(1), rng)
    weights = posterior[episodes].astype(np.float32)

    def evaluate(
        fitted: ValueFunction, chunk: Trajectories, styles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values and advantages."""
        style, predict = (
            np.eye(styles.shape[1], dtype="f")[styles.argmax(1)],
            partial(_values, fitted.model),
        )
        inputs = (gather(chunk, chunk.states), chunk.per_step(style)), (chunk.final_states(), style)
        values, finals = (
            fitted.centre + fitted.scale * batched_map(predict, *x).astype(float) for x in inputs
        )
        rewards, finals = chunk.step_rewards(), finals * ~chunk.terminated
        return values, advantages_from(rewards, values, finals, chunk.lengths, discount, td_lambda)

    def lambda_returns(fitted: ValueFunction) -> np.ndarray:
        return map_steps(sample, lambda chunk, at: np.add(*evaluate(fitted, chunk, weights[at])))

    def rows_for(targets: Callable[[np.ndarray], np.ndarray]) -> Any:
        return gather(
            sample, lambda at: (sample.states(at), weights[sample.episode_of(at)], targets(at))
        )

    returns = map_steps(sample, lambda chunk, _: monte_carlo_returns(chunk, discount))
    model = StyledMLP.create((data.state_size, *sizes.hidden, 1), posterior.shape[1], rank, rng)
    problem = model, returns, lambda_returns, rows_for, step_sampler(sample)
    fitted = fit_values("fitting values", *problem, sizes, ROUNDS, LEARNING_RATE, rng, monitor)
    return map_steps(data, lambda chunk, at: evaluate(fitted, chunk, posterior[at])[1])


@jax.jit
def _values(network: StyledMLP, states: Array, style: Array) -> Array:
    return network(states, style)[:, 0]
