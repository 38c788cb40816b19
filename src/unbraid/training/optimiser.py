"""A model together with its optimiser's state."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories

Model = TypeVar("Model")

WARM_UP_SHARE = 0.02
_DIRECTION = optax.chain(optax.clip_by_global_norm(10.0), optax.scale_by_adam(b2=0.99))


class Trainee(eqx.Module, Generic[Model]):
    model: Model
    moments: Any

    @classmethod
    def of(cls, model: Model) -> "Trainee[Model]":
        return cls(model, jax.jit(_DIRECTION.init)(model))

    def descend(
        self, loss: Callable[[Model], Array], learning_rate: Array | float, decay: float = 0.0
    ) -> tuple["Trainee[Model]", Array]:
        """One step of AdamW, and the loss before it."""
        value, gradient = jax.value_and_grad(loss)(self.model)
        return self.moved(gradient, learning_rate, decay), value

    def moved(
        self, gradient: Model, learning_rate: Array | float, decay: float = 0.0
    ) -> "Trainee[Model]":
        direction, moments = _DIRECTION.update(gradient, self.moments)
        model = jax.tree.map(
            lambda old, step: old - learning_rate * (step + decay * old), self.model, direction
        )
        return Trainee(model, moments)


def annealed(learning_rate: float, done: Array) -> Array:
    """A short warm-up, then a cosine to zero. `done` is the share of the stage, from 0 to 1."""
    return learning_rate * jnp.minimum(done / WARM_UP_SHARE, 1) * (1 + jnp.cos(jnp.pi * done)) / 2


def passes(data: Trajectories, count: int, batch_size: int, least: int, most: int) -> int:
    """The gradient steps of `count` passes over the data, kept within limits."""
    return min(max(count * data.steps // batch_size, least), most)
