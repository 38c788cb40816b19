"""Multilayer perceptrons for training, including ones that are shared between styles."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.random import Generator

from unbraid.policy.layers import Layers, apply_layers

OneHot = Float[Array, "row style"]


def init_layers(sizes: Sequence[int], rng: Generator, last_gain: float = 0.1) -> Layers:
    """Returns a new MLP. Random biases spread the ReLUs' kinks out, which helps with few inputs."""

    def layer(inputs: int, outputs: int, gain: float, offset: float) -> tuple[np.ndarray, ...]:
        arrays = rng.normal(0, gain, (inputs, outputs)), rng.uniform(-offset, offset, outputs)
        return tuple((array / np.sqrt(inputs)).astype(np.float32) for array in arrays)

    *hidden, last = pairwise(sizes)
    layers = *(layer(*shape, 1.0, 1.0) for shape in hidden), layer(*last, last_gain, 0.0)
    return jax.device_put(layers)


class MultiHeadMLP(eqx.Module):
    """An MLP whose last layer has separate outputs for each style."""

    layers: Layers
    styles: int = eqx.field(static=True)

    def __call__(self, rows: Float[Array, "row inputs"], style: OneHot) -> Array:
        """Returns the outputs of each row's style."""
        outputs = apply_layers(self.layers, rows, jnp).reshape(len(rows), self.styles, -1)
        return (outputs * style[..., None]).sum(1)


@jax.jit
def outputs_of(layers: Layers, states: Array) -> Array:
    return apply_layers(layers, states, jnp)


def least(values: Array) -> Array:
    """The minimum over the first axis. XLA's fused rounding can give `min` a gradient of 0 / 0."""
    return reduce(jnp.minimum, values)


class AdaptedLinear(eqx.Module):
    """A linear layer with a low-rank adapter for each style (LoRA; SORL, appendix E).

    Style k computes `x @ (weight + down[:, k] @ up[k]) + bias + style_bias[k]`.
    """

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]
    down: Float[Array, "inputs style rank"]
    up: Float[Array, "style rank outputs"]
    style_bias: Float[Array, "style outputs"]

    @classmethod
    def create(
        cls, inputs: int, outputs: int, gain: float, styles: int, rank: int, rng: Generator
    ) -> Self:
        weight = rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
        return cls.wrap(weight, np.zeros(outputs), styles, rank, rng)

    @classmethod
    def wrap(
        cls, weight: np.ndarray, bias: np.ndarray, styles: int, rank: int, rng: Generator
    ) -> Self:
        """Adds adapters that start at zero. A single style gets no adapter."""
        (inputs, outputs), rank = weight.shape, rank if styles > 1 else 0
        down = rng.normal(0, 1 / np.sqrt(inputs), (inputs, styles, rank))
        arrays = weight, bias, down, np.zeros((styles, rank, outputs)), np.zeros((styles, outputs))
        return cls(*(jax.device_put(array.astype(np.float32)) for array in arrays))

    def with_extra_input(self) -> Self:
        """Adds a last input, whose weights start at zero."""
        weight, down = (
            jax.device_put(np.insert(np.asarray(array), len(array), 0, axis=0))
            for array in (self.weight, self.down)
        )
        return type(self)(weight, self.bias, down, self.up, self.style_bias)

    def merge_adapter(self, style: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the weight and the bias with one style's adapter added."""
        weight, bias, down, up, style_bias = jax.device_get(jax.tree.leaves(self))
        return weight + down[:, style] @ up[style], bias + style_bias[style]

    def __call__(self, rows: Float[Array, "row inputs"], style: OneHot) -> Array:
        # Applying every adapter and zeroing all but one takes two matrix products, and no gather.
        inputs, _, rank = self.down.shape
        low_rank = rows @ self.down.reshape(inputs, -1) * jnp.repeat(style, rank, axis=1)
        per_style = jnp.concatenate([self.up.reshape(-1, len(self.bias)), self.style_bias])
        return rows @ self.weight + self.bias + jnp.concatenate([low_rank, style], 1) @ per_style


class StyledMLP(eqx.Module):
    """An MLP with an adapter for each style on every layer."""

    layers: tuple[AdaptedLinear, ...]

    @classmethod
    def create(cls, sizes: Sequence[int], styles: int, rank: int, rng: Generator) -> Self:
        layer = partial(AdaptedLinear.create, styles=styles, rank=rank, rng=rng)
        *hidden, last = pairwise(sizes)
        return cls((*(layer(*shape, gain=1.0) for shape in hidden), layer(*last, gain=0.1)))

    def __call__(self, rows: Float[Array, "row inputs"], style: OneHot) -> Array:
        for layer in self.layers[:-1]:
            rows = jax.nn.relu(layer(rows, style))
        return self.layers[-1](rows, style)

    @property
    def styles(self) -> int:
        return len(self.layers[0].style_bias)

    def with_extra_input(self) -> Self:
        return type(self)((self.layers[0].with_extra_input(), *self.layers[1:]))

    def merge_adapter(self, style: int) -> Layers:
        return tuple(layer.merge_adapter(style) for layer in self.layers)
