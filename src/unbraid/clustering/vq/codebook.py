"""Codes that follow, by a moving average, the encoder's outputs that snap to them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from unbraid.clustering.vq.encoder import on_sphere

DECAY = 0.97
DEAD_SHARE = 0.02  # Of an equal share.


class Codebook(NamedTuple):
    sums: Float[Array, "code size"]
    shares: Float[Array, " code"]

    @property
    def codes(self) -> Array:
        return on_sphere(self.sums)

    def nearest(self, points: Array | np.ndarray) -> Int[Array, " point"]:
        return (points @ self.codes.T).argmax(1)

    def following(self, points: Array, chosen: Array) -> "Codebook":
        members = jax.nn.one_hot(chosen, len(self.sums)) / len(points)
        sums = DECAY * self.sums + (1 - DECAY) * members.T @ points
        # A code that nothing has chosen for long would shrink to no direction at all.
        sums = jnp.where(members.any(0)[:, None], sums, self.sums)
        return Codebook(sums, DECAY * self.shares + (1 - DECAY) * members.sum(0))

    def revived(self, points: Array, allowed: Array, key: Array) -> "Codebook":
        """Each dead code starts again at one of `points`; likeliest, one far from any code."""
        count = len(self.sums)
        dead = allowed & (self.shares < DEAD_SHARE / count)
        misses = jnp.maximum(1 - (points @ self.codes.T).max(1), 1e-6)
        fresh = points[jax.random.categorical(key, jnp.log(misses), shape=(count,))] / count
        sums = jnp.where(dead[:, None], fresh, self.sums)
        return Codebook(sums, jnp.where(dead, 1 / count, self.shares))
