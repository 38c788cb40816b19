"""A model with its optimiser's state, the learning-rate schedule, and target networks."""

from collections.abc import Callable
from typing import Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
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
        size = sum(leaf.size for leaf in jax.tree.leaves(model))
        zeros = np.zeros((), np.int32), np.zeros(size, np.float32), np.zeros(size, np.float32)
        return cls(model, optax.ScaleByAdamState(*jax.device_put(zeros)), standard_adam)

    def gradient_step(
        self, loss: Callable[[Model], Array], learning_rate: Scalar, decay: Scalar = 0.0
    ) -> tuple["TrainState[Model]", Array]:
        """Returns the state after one step of AdamW, and the loss before that step."""
        value, gradient = jax.value_and_grad(loss)(self.model)
        return self.apply_gradients(gradient, learning_rate, decay), value

    def apply_gradients(
        self, gradient: Model, learning_rate: Scalar, decay: Scalar = 0.0
    ) -> "TrainState[Model]":
        # XLA compiles kernels for every array, so the optimiser works on a single one.
        flat, unflatten = ravel_pytree(gradient)
        flat = jax.lax.optimization_barrier(flat)
        if not self.standard_adam:
            flat *= MAX_GRADIENT_NORM / jnp.maximum(jnp.sqrt(flat @ flat), MAX_GRADIENT_NORM)
        direction, moments = _ADAM[self.standard_adam].update(flat, self.moments)
        direction = unflatten(direction)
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
