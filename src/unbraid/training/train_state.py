"""A model with its optimiser's state, the learning-rate schedule, and target networks."""

from collections.abc import Callable
from typing import Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

Model = TypeVar("Model")
Scalar = Array | float

WARMUP_FRACTION = 0.02
MAX_GRADIENT_NORM = 10.0
POLYAK_RATE = 0.005
_ADAM = {False: optax.scale_by_adam(b2=0.99), True: optax.scale_by_adam()}


class TrainState(eqx.Module, Generic[Model]):
    model: Model
    moments: optax.OptState
    # The published baselines use standard Adam. Otherwise β₂ is 0.99, and gradients are clipped.
    standard_adam: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, model: Model, standard_adam: bool = False) -> "TrainState[Model]":
        # The zeros come from NumPy, because JAX would compile a program to make them.
        shapes = jax.eval_shape(_ADAM[standard_adam].init, model)
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return cls(model, jax.device_put(zeros), standard_adam)

    def gradient_step(
        self, loss: Callable[[Model], Array], learning_rate: Scalar, decay: Scalar = 0.0
    ) -> tuple["TrainState[Model]", Array]:
        """Returns the state after one step of AdamW, and the loss before that step."""
        value, gradient = jax.value_and_grad(loss)(self.model)
        return self.apply_gradients(gradient, learning_rate, decay), value

    def apply_gradients(
        self, gradient: Model, learning_rate: Scalar, decay: Scalar = 0.0
    ) -> "TrainState[Model]":
        if not self.standard_adam:
            # On a CPU a sum of squares compiles to three kernels, and a dot product to one.
            norm = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)))
            scale = MAX_GRADIENT_NORM / jnp.maximum(norm, MAX_GRADIENT_NORM)
            gradient = jax.tree.map(lambda leaf: scale * leaf, gradient)
        direction, moments = _ADAM[self.standard_adam].update(gradient, self.moments)
        model = jax.tree.map(
            lambda old, step: old - learning_rate * (step + decay * old), self.model, direction
        )
        return TrainState(model, moments, self.standard_adam)


def warmup_cosine(learning_rate: float, progress: Array) -> Array:
    """A short linear warm-up, then a cosine decay to zero. `progress` runs from 0 to 1."""
    rate = learning_rate * jnp.minimum(progress / WARMUP_FRACTION, 1)
    return rate * (1 + jnp.cos(jnp.pi * progress)) / 2


def deep_copy(model: Model) -> Model:
    """Copies a model to be its target network. The loop's state may not hold an array twice."""
    return jax.device_put(jax.tree.map(np.array, model))


def polyak_update(model: Model, target: Model) -> Model:
    return optax.incremental_update(model, target, POLYAK_RATE)
