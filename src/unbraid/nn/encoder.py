"""A styled network on images: encoders and a head, each with an adapter per style."""

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from unbraid.data.normaliser import LIMIT
from unbraid.data.observations import ObservationSpace
from unbraid.data.sight import Sight, features_of
from unbraid.nn.adapters import AdaptedLinear, StyledMLP

# A convolution has few outputs and many rows, so each rank costs a tenth of the layer.
MOST_RANK = 2


class Scales(NamedTuple):
    """A `Sight`'s means and gains, which no step changes."""

    pixels: tuple[np.ndarray, np.ndarray]
    states: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, sight: Sight) -> "Scales":
        return cls((sight.pixels.mean, sight.pixels.gain), (sight.mean, sight.gain))


class SeeingMLP(eqx.Module):
    encoders: tuple[tuple[AdaptedLinear, ...], ...]
    head: StyledMLP

    @classmethod
    def create(cls, sight: Sight, head: StyledMLP, rng: np.random.Generator) -> "SeeingMLP":
        """Each of the head's styles starts out seeing as `sight` does."""
        _, styles, rank = head.layers[0].down.shape
        narrow = min(rank, MOST_RANK)
        encoders = tuple(
            tuple(
                AdaptedLinear.around(weight, bias, styles, narrow, rng) for weight, bias in encoder
            )
            for encoder in sight.encoders
        )
        return cls(encoders, head)

    def states(
        self,
        space: ObservationSpace,
        scales: Scales,
        numbers: np.ndarray,
        frames: np.ndarray,
        style: Float[Array, "row style"],
    ) -> Float[Array, "row state"]:
        def linear(layer: AdaptedLinear, rows: Array) -> Array:
            return layer(rows, jnp.repeat(style, len(rows) // len(style), axis=0))

        features = features_of(space, scales.pixels, self.encoders, frames, jnp, linear)
        mean, gain = scales.states
        return ((jnp.hstack([numbers, features]) - mean) * gain).clip(-LIMIT, LIMIT)

    def sight(self, like: Sight, style: int) -> Sight:
        encoders = tuple(tuple(layer.folded(style) for layer in each) for each in self.encoders)
        return replace(like, encoders=encoders)
