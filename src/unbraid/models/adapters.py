"""One network for all styles, with a low-rank adapter per style on each layer (LoRA)."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from unbraid.policy.layers import Layers


class AdaptedLinear(eqx.Module):
    """Style k computes `x @ (weight + down[:, k] @ up[k]) + bias + style_bias[k]`."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]
    down: Float[Array, "inputs style rank"]
    up: Float[Array, "style rank outputs"]
    style_bias: Float[Array, "style outputs"]

    @classmethod
    def around(
        cls, weight: np.ndarray, bias: np.ndarray, styles: int, rank: int, rng: np.random.Generator
    ) -> "AdaptedLinear":
        """Styles start out equal. A single style needs no adapter, and gets none."""
        (inputs, outputs), rank = weight.shape, rank if styles > 1 else 0
        down = rng.normal(0, 1 / np.sqrt(inputs), (inputs, styles, rank))
        arrays = weight, bias, down, np.zeros((styles, rank, outputs)), np.zeros((styles, outputs))
        return cls(*(jax.device_put(array.astype(np.float32)) for array in arrays))

    def folded(self, style: int) -> tuple[np.ndarray, np.ndarray]:
        """One style's weight and bias, with its adapter added."""
        own = jax.device_get(self)
        return own.weight + own.down[:, style] @ own.up[style], own.bias + own.style_bias[style]

    def __call__(
        self, rows: Float[Array, "row inputs"], style: Float[Array, "row style"]
    ) -> Float[Array, "row outputs"]:
        # Every adapter is applied and all but one are zeroed: two matrix products, no gather.
        inputs, _, rank = self.down.shape
        narrow = rows @ self.down.reshape(inputs, -1) * jnp.repeat(style, rank, axis=1)
        per_style = jnp.concatenate([self.up.reshape(-1, len(self.bias)), self.style_bias])
        return rows @ self.weight + self.bias + jnp.concatenate([narrow, style], 1) @ per_style


class StyledMLP(eqx.Module):
    layers: tuple[AdaptedLinear, ...]

    @classmethod
    def create(
        cls, sizes: Sequence[int], styles: int, rank: int, rng: np.random.Generator
    ) -> "StyledMLP":
        def layer(inputs: int, outputs: int, gain: float) -> AdaptedLinear:
            weight = rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
            return AdaptedLinear.around(weight, np.zeros(outputs), styles, rank, rng)

        *hidden, last = pairwise(sizes)
        return cls((*(layer(*shape, gain=1.0) for shape in hidden), layer(*last, gain=0.1)))

    def __call__(
        self, rows: Float[Array, "row inputs"], style: Float[Array, "row style"]
    ) -> Float[Array, "row outputs"]:
        """`style` is one-hot."""
        for layer in self.layers[:-1]:
            rows = jax.nn.relu(layer(rows, style))
        return self.layers[-1](rows, style)

    @property
    def styles(self) -> int:
        return len(self.layers[0].style_bias)

    def folded(self, style: int) -> Layers:
        """One style as a plain network."""
        return tuple(layer.folded(style) for layer in self.layers)
