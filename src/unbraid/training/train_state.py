"""A model together with its optimiser's state."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

Model = TypeVar("Model")

WARM_UP_SHARE = 0.02
LONGEST_GRADIENT = 10.0
_ADAM = {False: optax.scale_by_adam(b2=0.99), True: optax.scale_by_adam()}


class TrainState(eqx.Module, Generic[Model]):
    model: Model
    moments: Any
    # Adam as the published learners have it. Ours forgets sooner, and clips the gradient.
    plain: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, model: Model, plain: bool = False) -> "TrainState[Model]":
        # Zeros from NumPy, since JAX would compile a program to make them.
        shapes = jax.eval_shape(_ADAM[plain].init, model)
        zeros = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)
        return cls(model, jax.device_put(zeros), plain)

    def gradient_step(
        self,
        loss: Callable[[Model], Array],
        learning_rate: Array | float,
        decay: Array | float = 0.0,
    ) -> tuple["TrainState[Model]", Array]:
        """One step of AdamW, and the loss before it."""
        value, gradient = jax.value_and_grad(loss)(self.model)
        return self.apply_gradients(gradient, learning_rate, decay), value

    def apply_gradients(
        self, gradient: Model, learning_rate: Array | float, decay: Array | float = 0.0
    ) -> "TrainState[Model]":
        if not self.plain:
            # On a CPU a sum of squares compiles to three kernels, and a dot product to one.
            length = jnp.sqrt(sum(jnp.vdot(each, each) for each in jax.tree.leaves(gradient)))
            scale = LONGEST_GRADIENT / jnp.maximum(length, LONGEST_GRADIENT)
            gradient = jax.tree.map(lambda each: scale * each, gradient)
        direction, moments = _ADAM[self.plain].update(gradient, self.moments)
        model = jax.tree.map(
            lambda old, step: old - learning_rate * (step + decay * old), self.model, direction
        )
        return TrainState(model, moments, self.plain)


def warmup_cosine(learning_rate: float, progress: Array) -> Array:
    """A short warm-up, then a cosine to zero. `progress` is the share of the stage, from 0 to 1."""
    return (
        learning_rate
        * jnp.minimum(progress / WARM_UP_SHARE, 1)
        * (1 + jnp.cos(jnp.pi * progress))
        / 2
    )
