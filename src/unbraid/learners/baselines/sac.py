"""The parts of soft actor-critic (Haarnoja et al., 2018) that CQL and MCQ share."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.learners.baselines.per_style import Critics, q_values
from unbraid.models.mlp import least
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP

LOG_STD_RANGE = (-5.0, 2.0)

Actor = tuple[Layers, Array]  # The array is the log of the temperature.


def sample_tanh_gaussian(outputs: Array, noise: Array) -> tuple[Array, Array]:
    """Returns actions and their log densities. `noise` may have a leading axis of samples."""
    mean, log_std = jnp.split(outputs, 2, axis=-1)
    log_std = log_std.clip(*LOG_STD_RANGE)
    sample = mean + noise * jnp.exp(log_std)
    log_jacobian = 2 * (np.log(2) - sample - jax.nn.softplus(-2 * sample))
    log_densities = -(noise**2 + np.log(2 * np.pi)) / 2 - log_std - log_jacobian
    return jnp.tanh(sample), log_densities.sum(-1)


def actor_loss(actor: Actor, critics: Critics, states: Array, noise: Array) -> Array:
    layers, log_temperature = actor
    sample, log_density = sample_tanh_gaussian(apply_layers(layers, states, jnp), noise)
    temperature = jax.lax.stop_gradient(jnp.exp(log_temperature))
    # The temperature is tuned towards an entropy of −1 for each column.
    tuning = -log_temperature * jax.lax.stop_gradient(log_density.mean() - sample.shape[1])
    q = least(q_values(critics, states, sample))
    return (temperature * log_density - q).mean() + tuning


def greedy_policy(actor: Actor) -> MLP:
    """Keeps the outputs for the means, and drops those for the spreads."""
    *hidden, (weight, bias) = actor[0]
    width = len(bias) // 2
    return MLP((*hidden, (weight[:, :width], bias[:width])), squashed=True)
