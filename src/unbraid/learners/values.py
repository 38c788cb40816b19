"""Advantages from a value network fitted to λ-returns."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories
from unbraid.nn.adapters import StyledMLP
from unbraid.training.cloning import draw_styles
from unbraid.training.loop import Stage, Tick, stage_seed, sweep, train
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import Trainee, annealed
from unbraid.training.transitions import discounted_sums, final_states, first_returns

ROUNDS = 8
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
    trace: float,
) -> np.ndarray:
    """λ-returns minus `values`. `final_values` follow each episode: 0 after a true end."""
    following = np.append(values[1:], 0)
    following[lengths.cumsum() - 1] = final_values
    return discounted_sums(rewards + discount * following - values, lengths, discount * trace)


@dataclass(frozen=True)
class Valuation:
    """One value function for each column of the posterior that it is given."""

    hidden: tuple[int, ...]
    rank: int
    batch_size: int
    steps: int
    discount: float
    trace: float

    def advantages(
        self, data: Trajectories, posterior: np.ndarray, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        rewards, observations = data.step_rewards(), data.standard_observations()
        finals = final_states(data)
        own = np.eye(posterior.shape[1], dtype=np.float32)[posterior.argmax(1)]
        own_rows, weights = data.per_step(own), data.per_step(posterior.astype(np.float32))
        goes_on = ~data.terminated

        targets = first_returns(data, self.discount)
        centre, scale = targets.mean(), targets.std() or 1.0

        sizes = (data.observation_space.size, *self.hidden, 1)
        network = Trainee.of(StyledMLP.create(sizes, posterior.shape[1], self.rank, rng))
        steps = max(self.steps // ROUNDS, 1)
        with monitor.progress("valuing states", ROUNDS * steps) as advance:
            for _ in range(ROUNDS):
                standard = ((targets - centre) / scale).astype(np.float32)
                stage = Stage("valuing states", steps, self.batch_size, stage_seed(rng))
                rows, draws = ValueRows(observations, weights, standard), np.arange(data.steps)
                network = train(stage, _value_step, network, rows, draws, monitor, advance)
                values, final_values = (
                    centre + scale * sweep(partial(_values, network.model), *columns).astype(float)
                    for columns in ((observations, own_rows), (finals, own))
                )
                advantages = advantages_from(
                    rewards, values, goes_on * final_values, data.lengths, self.discount, self.trace
                )
                targets = values + advantages
        return advantages


@jax.jit
def _values(network: StyledMLP, observations: Array, style: Array) -> Array:
    return network(observations, style)[:, 0]


def _value_step(
    state: Trainee[StyledMLP], batch: ValueRows, tick: Tick
) -> tuple[Trainee[StyledMLP], Array]:
    style = draw_styles(batch.style_weights, tick.key)

    def loss(network: StyledMLP) -> Array:
        return jnp.mean((_values(network, batch.observations, style) - batch.targets) ** 2)

    return state.descend(loss, annealed(LEARNING_RATE, tick.done))
