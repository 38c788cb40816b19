"""Advantages from a value network fitted to λ-returns."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.chunks import map_steps, subsample
from unbraid.data.trajectories import Trajectories
from unbraid.models.adapters import StyledMLP
from unbraid.training.cloning import sample_styles
from unbraid.training.loop import Stage, StepContext, batched_map, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import discounted_sums, monte_carlo_returns
from unbraid.training.samplers import step_sampler
from unbraid.training.train_state import TrainState, warmup_cosine

ROUNDS = 8
MIN_ROWS = 2**21
LEARNING_RATE = 2e-3


class ValueRows(NamedTuple):
    observations: np.ndarray
    style_weights: np.ndarray
    targets: np.ndarray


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


@dataclass(frozen=True)
class Valuation:
    """One value function for each column of the posterior that it is given."""

    hidden: tuple[int, ...]
    rank: int
    batch_size: int
    steps: int
    discount: float
    td_lambda: float

    def advantages(
        self, data: Trajectories, posterior: np.ndarray, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        # Each round sweeps all that it is fitted to, which need not be more than it can draw.
        most = max(self.steps * self.batch_size, MIN_ROWS)
        sample, episodes = subsample(data, most, posterior.argmax(1), rng)
        weights = posterior[episodes].astype(np.float32)
        targets = map_steps(sample, lambda part, _: monte_carlo_returns(part, self.discount))
        centre, scale = targets.mean(), targets.std() or 1.0
        sizes = (data.state_size, *self.hidden, 1)
        network = TrainState.of(StyledMLP.create(sizes, posterior.shape[1], self.rank, rng))

        def rows_at(rows: np.ndarray) -> ValueRows:
            standard = ((targets[rows] - centre) / scale).astype(np.float32)
            states = sample.states(rows)
            return ValueRows(states, weights[sample.episode_of(rows)], standard)

        def judged(part: Trajectories, styles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Values and advantages."""
            own = np.eye(styles.shape[1], dtype=np.float32)[styles.argmax(1)]
            states = part.column(part.states)
            values, final_values = (
                centre
                + scale * batched_map(partial(_values, network.model), *columns).astype(float)
                for columns in ((states, part.per_step(own)), (part.final_states(), own))
            )
            final_values *= ~part.terminated
            return values, advantages_from(
                part.step_rewards(),
                values,
                final_values,
                part.lengths,
                self.discount,
                self.td_lambda,
            )

        steps, sampler = max(self.steps // ROUNDS, 1), step_sampler(sample)
        with monitor.progress("valuing states", ROUNDS * steps) as advance:
            for left in reversed(range(ROUNDS)):
                stage = Stage("valuing states", steps, self.batch_size, stage_seed(rng))
                rows = sample.column(rows_at)
                network = train(stage, _value_step, network, rows, sampler, monitor, advance)
                if left:
                    targets = map_steps(sample, lambda part, at: np.add(*judged(part, weights[at])))
        return map_steps(data, lambda part, at: judged(part, posterior[at])[1])


@jax.jit
def _values(network: StyledMLP, observations: Array, style: Array) -> Array:
    return network(observations, style)[:, 0]


def _value_step(
    state: TrainState[StyledMLP], batch: ValueRows, context: StepContext
) -> tuple[TrainState[StyledMLP], Array]:
    style = sample_styles(batch.style_weights, context.key)

    def loss(network: StyledMLP) -> Array:
        return jnp.mean((_values(network, batch.observations, style) - batch.targets) ** 2)

    return state.gradient_step(loss, warmup_cosine(LEARNING_RATE, context.progress))
