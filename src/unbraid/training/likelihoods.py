"""How likely a style's network finds recorded actions."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.policy_model import StepBatch
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import MAP_ROWS, batched_map


def step_log_likelihoods(space: ActionSpace, layers: Layers, *batch: np.ndarray) -> np.ndarray:
    """Of each row of `StepBatch`, under one style's network."""
    return batched_map(partial(_block, space, jax.device_put(layers)), *batch)


def log_likelihood_table(
    data: Trajectories, networks: Sequence[Layers], rows: np.ndarray
) -> np.ndarray:
    """[row, network]"""

    def block_of(own: np.ndarray) -> np.ndarray:
        columns = StepBatch.of(data, own)
        return np.stack([step_log_likelihoods(data.action_space, n, *columns) for n in networks], 1)

    # Several threads may be here at once.
    size = MAP_ROWS * int(np.clip(data.chunk_rows // (4 * MAP_ROWS), 1, 16))
    blocks = np.split(rows, range(size, len(rows), size))
    return np.vstack([block_of(each) for each in blocks])


@partial(jax.jit, static_argnums=0)
def _block(
    space: ActionSpace, layers: Layers, observations: Array, actions: Array, legal: Array
) -> Array:
    return log_likelihood(space, apply_layers(layers, observations, jnp), actions, legal)
