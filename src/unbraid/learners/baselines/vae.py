"""The conditional VAE with which BCQ, BEAR and MCQ model the recorded actions."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from unbraid.learners.baselines.per_style import StyleJob
from unbraid.policy.best_candidate import decode
from unbraid.policy.layers import Layers, apply_layers

LATENTS_PER_COLUMN = 2
LOG_STD_RANGE = (-4.0, 15.0)


class VAE(NamedTuple):
    """Its actions are scaled so that the recorded range is ±1."""

    encoder: Layers
    decoder: Layers

    @classmethod
    def of(cls, job: StyleJob) -> Self:
        width = len(job.data.action_space.columns)
        latents = LATENTS_PER_COLUMN * width
        return cls(job.network(2 * latents, width), job.network(width, latents))

    @property
    def latent_size(self) -> int:
        return LATENTS_PER_COLUMN * len(self.decoder[-1][1])

    def loss(self, states: Array, actions: Array, key: Array, kl_weight: float = 0.5) -> Array:
        """The squared error is a mean over the columns, and the KL a mean over the latents."""
        encoded = apply_layers(self.encoder, jnp.hstack([states, actions]), jnp)
        mean, log_std = jnp.split(encoded, 2, axis=1)
        log_std = log_std.clip(*LOG_STD_RANGE)
        latents = mean + jnp.exp(log_std) * jax.random.normal(key, mean.shape)
        decoded = jnp.tanh(apply_layers(self.decoder, jnp.hstack([states, latents]), jnp))
        return ((decoded - actions) ** 2).mean() + kl_weight * kl_from_prior(mean, log_std).mean()

    def sample(self, states: Array, key: Array) -> Array:
        """Returns an action for each state, before its tanh."""
        noise = jax.random.normal(key, (len(states), self.latent_size))
        return decode(self.decoder, states, noise, jnp)


def kl_from_prior(mean: Array, log_std: Array) -> Array:
    """The KL divergence of each Gaussian from the standard normal."""
    return (mean**2 + jnp.exp(2 * log_std) - 1) / 2 - log_std
