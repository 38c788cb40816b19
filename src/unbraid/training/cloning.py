"""Weighted behaviour cloning of several styles at once, and the likelihoods of the clones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import ActionHead, log_likelihood
from unbraid.models.policy_model import LossContext, PolicyModel, StepBatch
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.loop import MAP_ROWS, StepContext, batched_map
from unbraid.training.samplers import sample_styles
from unbraid.training.train_state import TrainState, warmup_cosine

Model = TypeVar("Model", bound=PolicyModel)


class CloningConstants(NamedTuple):
    """As fields of `CloningStep`, these would need a new compilation for every log."""

    head: ActionHead
    weight_decay: float
    model: Any

    @classmethod
    def of(cls, space: ActionSpace, weight_decay: float, model: Any = ()) -> "CloningConstants":
        return cls(ActionHead.of(space), weight_decay, model)


@dataclass(frozen=True)
class CloningStep:
    """Minimises `−log π_k(a | s)` (SORL, equations 4 and 9). The sampler must apply the weights."""

    learning_rate: float
    balanced: bool = False

    def __call__(
        self, state: TrainState[Model], batch: tuple[Any, np.ndarray], context: StepContext
    ) -> tuple[TrainState[Model], Array]:
        (steps, weights), (head, decay, constants) = batch, context.constants
        style = sample_styles(weights, context.key)  # Here the weights only choose the style k.
        loss_context = LossContext(
            head, constants, jax.random.fold_in(context.key, 1), self.balanced
        )
        return state.gradient_step(
            lambda model: model.loss(steps, style, loss_context),
            warmup_cosine(self.learning_rate, context.progress),
            decay,
        )


def weight_decay(inputs: int, rows: int) -> float:
    """Returns a decay that is strong for few rows of many inputs, and tiny for a large log."""
    return min(200 * inputs / rows, 3.0)


def layers_of(policy: Policy) -> Layers:
    assert isinstance(policy.network, MLP)
    return policy.network.layers


def step_log_likelihoods(space: ActionSpace, layers: Layers, *batch: np.ndarray) -> np.ndarray:
    """Returns the log-likelihood of each action of a `StepBatch` under one style's network."""
    return batched_map(
        partial(_log_likelihoods, *jax.device_put((ActionHead.of(space), layers))), *batch
    )


def log_likelihood_table(
    data: Trajectories, networks: Sequence[Layers], rows: np.ndarray
) -> np.ndarray:
    """Returns the log-likelihoods of recorded actions, with the axes [row, network]."""
    # Blocks use only part of the memory budget, because several threads may run this at once.
    size, tables = MAP_ROWS * int(np.clip(data.chunk_rows // (4 * MAP_ROWS), 1, 16)), []
    for block in np.split(rows, range(size, len(rows), size)):
        batch = StepBatch.of(data, block)
        columns = [step_log_likelihoods(data.action_space, layers, *batch) for layers in networks]
        tables.append(np.stack(columns, 1))
    return np.vstack(tables)


@jax.jit
def _log_likelihoods(head: ActionHead, layers: Layers, states: Array, *actions: Any) -> Array:
    return log_likelihood(head, apply_layers(layers, states, jnp), *actions)
