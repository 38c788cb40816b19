"""Weighted cloning of several styles at once: EM's M-step, and the last stage of a learner."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.data.stores.history import LazyRows, Rows
from unbraid.data.trajectories import Trajectories
from unbraid.models.adapters import StyledMLP
from unbraid.models.distributions import log_likelihood
from unbraid.policy.layers import Layers
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.loop import StepContext
from unbraid.training.samplers import Weights
from unbraid.training.train_state import TrainState, warmup_cosine


class CloningBatch(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    legal: np.ndarray
    style_weights: np.ndarray

    @classmethod
    def of(cls, data: Trajectories, styles_at: Weights) -> "CloningBatch | LazyRows":
        return data.column(
            lambda rows: cls(*step_batch(data, rows), styles_at(rows).astype(np.float32))
        )


def step_batch(data: Trajectories, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What was seen, what was done, and what could have been."""
    return data.states(rows), data.encoded_actions(rows), data.legal_actions(rows)


@dataclass(frozen=True)
class CloningStep:
    """Minimises `-Σ_k style_weights[k] · log π_k(action | observation)`.

    Its lookup is the weight decay, which as a field would be compiled again for every log.
    """

    space: ActionSpace
    learning_rate: float
    balanced: bool = False

    def __call__(
        self, state: TrainState[StyledMLP], batch: CloningBatch, context: StepContext
    ) -> tuple[TrainState[StyledMLP], Array]:
        style = sample_styles(batch.style_weights, context.key)

        def loss(network: StyledMLP) -> Array:
            outputs = network(jnp.asarray(batch.observations), style)
            actions, legal = jnp.asarray(batch.actions), jnp.asarray(batch.legal)
            return -log_likelihood(self.space, outputs, actions, legal, self.balanced).mean()

        return state.gradient_step(
            loss, warmup_cosine(self.learning_rate, context.progress), context.constants
        )


def sample_styles(weights: np.ndarray, key: Array) -> Array:
    """One style per row, one-hot: the weighted sum in expectation, at one style's cost."""
    marks = jnp.cumsum(weights, axis=1)
    point = jax.random.uniform(key, (len(weights), 1)) * marks[:, -1:]
    return jax.nn.one_hot((marks[:, :-1] <= point).sum(1), weights.shape[1])


def weight_decay(inputs: int, rows: int) -> float:
    """Strong where few rows must settle many inputs, and next to none on a large log."""
    return min(200 * inputs / rows, 3.0)


def new_network(
    data: Trajectories, hidden: tuple[int, ...], styles: int, rank: int, rng: np.random.Generator
) -> TrainState[StyledMLP]:
    sizes = (data.state_size, *hidden, sum(data.action_space.output_sizes))
    return TrainState.of(StyledMLP.create(sizes, styles, rank, rng))


def policies_of(network: StyledMLP, data: Trajectories) -> tuple[Policy, ...]:
    return tuple(
        Policy(
            data.observation_space, data.normaliser, MLP(network.folded(style)), data.action_space
        )
        for style in range(len(network.layers[0].style_bias))
    )


def layers_of(policy: Policy) -> Layers:
    assert isinstance(policy.core, MLP)
    return policy.core.layers
