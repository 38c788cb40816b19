"""New plain networks. `policy.networks.apply_layers` runs them."""

from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.policy.layers import Layers, apply_layers


def init_layers(sizes: Sequence[int], rng: np.random.Generator, last_gain: float = 0.1) -> Layers:
    """Random biases spread the first layer's kinks over the data, where inputs are few."""

    def layer(inputs: int, outputs: int, gain: float, offset: float) -> tuple[np.ndarray, ...]:
        arrays = rng.normal(0, gain, (inputs, outputs)), rng.uniform(-offset, offset, outputs)
        return tuple((each / np.sqrt(inputs)).astype(np.float32) for each in arrays)

    *hidden, last = pairwise(sizes)
    return jax.device_put(
        (*(layer(*shape, 1.0, 1.0) for shape in hidden), layer(*last, last_gain, 0.0))
    )


class MultiHeadMLP(eqx.Module):
    """An MLP whose last layer has separate outputs for each style."""

    layers: Layers
    styles: int = eqx.field(static=True)

    def __call__(self, rows: Array, style: Array) -> Array:
        """The outputs of each row's own style. `style` is one-hot."""
        outputs = apply_layers(self.layers, rows, jnp).reshape(len(rows), self.styles, -1)
        return (outputs * style[..., None]).sum(1)


@jax.jit
def outputs_of(layers: Layers, states: Array) -> Array:
    return apply_layers(layers, states, jnp)
