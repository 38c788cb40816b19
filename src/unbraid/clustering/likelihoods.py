"""How likely a style's network finds recorded actions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.nn.distributions import log_likelihood
from unbraid.policy.networks import Layers, apply_layers
from unbraid.training.loop import sweep


def row_log_likelihoods(space: ActionSpace, layers: Layers, *decisions: np.ndarray) -> np.ndarray:
    """Of each row of `training.cloning.decisions`, under one style's network."""
    return sweep(partial(_block, space, jax.device_put(layers)), *decisions)


@partial(jax.jit, static_argnums=0)
def _block(
    space: ActionSpace, layers: Layers, observations: Array, actions: Array, legal: Array
) -> Array:
    return log_likelihood(space, apply_layers(layers, observations, jnp), actions, legal)
