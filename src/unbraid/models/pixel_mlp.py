"""A styled network on images: encoders and a head, each with an adapter per style."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from unbraid.data.image_encoder import Geometry, ImageEncoder, convolved, stacks
from unbraid.data.normaliser import LIMIT
from unbraid.data.observations import ObservationSpace
from unbraid.models.adapters import AdaptedLinear, StyledMLP

# A convolution has few outputs and many rows, so each rank costs a tenth of the layer.
MAX_RANK = 2


class Scales(NamedTuple):
    """A `ImageEncoder`'s means and gains, which no step changes."""

    pixels: tuple[np.ndarray, np.ndarray]
    states: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, image_encoder: ImageEncoder) -> "Scales":
        return cls(
            (image_encoder.pixels.mean, image_encoder.pixels.gain),
            (image_encoder.mean, image_encoder.gain),
        )


class PixelMLP(eqx.Module):
    encoders: tuple[tuple[AdaptedLinear, ...], ...]
    head: StyledMLP
    geometry: Geometry = eqx.field(static=True)

    @classmethod
    def create(
        cls, image_encoder: ImageEncoder, head: StyledMLP, rng: np.random.Generator
    ) -> "PixelMLP":
        """Each of the head's styles starts out seeing as `image_encoder` does."""
        _, styles, rank = head.layers[0].down.shape
        narrow = min(rank, MAX_RANK)
        encoders = tuple(
            tuple(
                AdaptedLinear.around(weight, bias, styles, narrow, rng) for weight, bias in encoder
            )
            for encoder in image_encoder.encoders
        )
        return cls(encoders, head, image_encoder.geometry)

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

        features, images = [], stacks(space, self.geometry, scales.pixels, frames, jnp)
        for (*layers, last), own in zip(self.encoders, images, strict=True):
            run = partial(convolved, self.geometry, [partial(linear, e) for e in layers], xp=jnp)
            maps = _peaks(self.geometry, run, own) if self.geometry.pooled else run(own)
            features.append(linear(last, maps.reshape(len(own), -1)))
        mean, gain = scales.states
        return ((jnp.hstack([numbers, *features]) - mean) * gain).clip(-LIMIT, LIMIT)

    def image_encoder(self, like: ImageEncoder, style: int) -> ImageEncoder:
        encoders = tuple(tuple(layer.folded(style) for layer in each) for each in self.encoders)
        return replace(like, encoders=encoders)


def _peaks(geometry: Geometry, run: Callable[[Array], Array], images: Array) -> Array:
    """Each channel's largest value. Only its own pixels have a gradient, so they are run again."""
    maps = jax.lax.stop_gradient(run(images))
    count, _, columns, channels = maps.shape
    maps = maps.reshape(count, -1, channels)
    places = jnp.arange(maps.shape[1], dtype=maps.dtype)[:, None]
    # On a CPU two plain reductions are faster than an argmax.
    best = jnp.where(maps == maps.max(1, keepdims=True), places, 0).max(1).astype(int)
    shape = (geometry.reach, geometry.reach, images.shape[3])

    def crop(image: Array, place: Array) -> Array:
        top, left = (geometry.stride * each for each in divmod(place, columns))
        return jax.lax.dynamic_slice(image, (top, left, 0), shape)

    crops = jax.vmap(jax.vmap(crop, (None, 0)))(images, best).reshape(-1, *shape)
    return (run(crops).reshape(count, channels, channels) * np.eye(channels, dtype="f")).sum(2)
