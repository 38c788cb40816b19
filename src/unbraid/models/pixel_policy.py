"""The module that trains policies on images. Its encoders and head have adapters for each style."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.random import Generator

from unbraid.data.image_encoder import Geometry, ImageEncoder, apply_convolutions, stack_frames
from unbraid.data.normaliser import LIMIT
from unbraid.data.observations import ObservationSpace
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import AdaptedLinear, OneHot, StyledMLP
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import Examples, LossContext, PolicyModel, StepBatch, Weights
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy

# A convolution has few outputs, so each unit of an adapter's rank adds a tenth to its cost.
MAX_RANK = 2


class Normalisers(NamedTuple):
    """The means and gains of an `ImageEncoder`. Training does not change them."""

    pixels: tuple[np.ndarray, np.ndarray]
    states: tuple[np.ndarray, np.ndarray]


class PixelSteps(Examples):
    """The inputs are the numbers and the frames, instead of the states."""

    lazy = True

    def __init__(self, data: Trajectories, rng: Generator) -> None:
        self._data, shared = data, data.normaliser
        assert isinstance(shared, ImageEncoder)
        pixels = shared.pixels
        self.constants = Normalisers((pixels.mean, pixels.gain), (shared.mean, shared.gain))

    def batch(self, rows: np.ndarray, step_weights: Weights = np.ones_like) -> StepBatch:
        data = self._data
        numbers = data.observation_space.unwrap_angles(data.arrays.numbers[rows])
        return StepBatch.of(data, rows, (numbers, data.arrays.frames[rows]))


class PixelPolicy(PolicyModel):
    encoders: tuple[tuple[AdaptedLinear, ...], ...]
    head: StyledMLP
    geometry: Geometry = eqx.field(static=True)
    space: ObservationSpace = eqx.field(static=True)

    examples = PixelSteps

    @classmethod
    def create(
        cls,
        data: Trajectories,
        hidden: tuple[int, ...],
        styles: int,
        rank: int,
        rng: Generator,
        constants: Any = (),
    ) -> Self:
        """Every style starts with the log's shared image encoder."""
        shared = data.normaliser
        assert isinstance(shared, ImageEncoder)
        head = MLPPolicy.create(data, hidden, styles, rank, rng).network
        encoders = tuple(
            tuple(AdaptedLinear.wrap(w, b, styles, min(rank, MAX_RANK), rng) for w, b in layers)
            for layers in shared.encoders
        )
        return cls(encoders, head, shared.geometry, shared.space)

    def loss(self, batch: StepBatch, style: OneHot, context: LossContext) -> Array:
        head, constants, _, balanced = context
        numbers, frames = batch.inputs
        outputs = self.head(self.states(numbers, frames, style, constants), style)
        return -log_likelihood(head, outputs, batch.actions, batch.legal, balanced).mean()

    def policies(self, data: Trajectories, constants: Any = ()) -> tuple[Policy, ...]:
        shared, policies = data.normaliser, []
        assert isinstance(shared, ImageEncoder)
        for style in range(self.head.styles):
            merged = (tuple(x.merge_adapter(style) for x in layers) for layers in self.encoders)
            encoder = replace(shared, encoders=tuple(merged))
            network = MLP(self.head.merge_adapter(style))
            policies.append(Policy(self.space, encoder, network, data.action_space))
        return tuple(policies)

    def states(self, numbers: Array, frames: Array, style: OneHot, constants: Normalisers) -> Array:
        def linear(layer: AdaptedLinear, rows: Array) -> Array:
            return layer(rows, jnp.repeat(style, len(rows) // len(style), axis=0))

        features, cameras = (
            [],
            stack_frames(self.space, self.geometry, constants.pixels, frames, jnp),
        )
        for (*layers, last), images in zip(self.encoders, cameras, strict=True):
            run = partial(
                apply_convolutions, self.geometry, [partial(linear, e) for e in layers], xp=jnp
            )
            maps = _max_pool(self.geometry, run, images) if self.geometry.pooled else run(images)
            features.append(linear(last, maps.reshape(len(images), -1)))
        mean, gain = constants.states
        return ((jnp.hstack([numbers, *features]) - mean) * gain).clip(-LIMIT, LIMIT)


def _max_pool(geometry: Geometry, run: Callable[[Array], Array], images: Array) -> Array:
    """Returns each channel's maximum. For speed, only its receptive field is backpropagated."""
    maps = jax.lax.stop_gradient(run(images))
    count, _, columns, channels = maps.shape
    maps = maps.reshape(count, -1, channels)
    positions = jnp.arange(maps.shape[1], dtype=maps.dtype)[:, None]
    # On a CPU two plain reductions are faster than an argmax.
    best = jnp.where(maps == maps.max(1, keepdims=True), positions, 0).max(1).astype(int)
    shape = (geometry.reach, geometry.reach, images.shape[3])

    def crop(image: Array, position: Array) -> Array:
        top, left = (geometry.stride * index for index in divmod(position, columns))
        return jax.lax.dynamic_slice(image, (top, left, 0), shape)

    crops = jax.vmap(jax.vmap(crop, (None, 0)))(images, best).reshape(-1, *shape)
    return (run(crops).reshape(count, channels, channels) * np.eye(channels, dtype="f")).sum(2)
