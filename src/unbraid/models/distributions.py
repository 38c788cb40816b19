"""The action distribution of `policy/head.py` in JAX: its log-likelihood, and samples from it."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from unbraid.data.actions import ActionSpace
from unbraid.policy import likelihood
from unbraid.policy.head import Head, split_outputs


class ActionHead(eqx.Module):
    """A `Head` whose bounds are traced, so that logs of the same shape share compiled code."""

    output_sizes: tuple[int, ...] = eqx.field(static=True)
    continuous: tuple[int, ...] = eqx.field(static=True)
    discrete: tuple[int, ...] = eqx.field(static=True)
    bounds: Any

    @classmethod
    def of(cls, space: ActionSpace) -> "ActionHead":
        layout = tuple(space.output_sizes), tuple(space.continuous), tuple(space.discrete)
        return cls(*layout, space.bounds if space.continuous else None)


def log_likelihood(
    space: Head, outputs: Array, actions: ArrayLike, legal: ArrayLike, balanced: bool = False
) -> Array:
    """`balanced` weights each Gaussian by its standard deviation (β-NLL, Seitzer et al., 2022).

    With a plain likelihood, a network can give up on hard, rare states by predicting a large
    variance there. Those are the states in which a robot falls.
    """
    weigh = jax.lax.stop_gradient if balanced else None
    return likelihood.log_likelihood(space, outputs, actions, legal, jnp, jax.scipy.special, weigh)


def sample_actions(space: ActionSpace, outputs: Array, key: Array) -> Array:
    """Samples action vectors (see `ActionSpace.as_vectors`) through which gradients pass.

    It uses reparameterisation, and the straight-through Gumbel-softmax for discrete columns.
    """
    mean, log_std, logits = split_outputs(space, outputs, jnp)
    keys = jax.random.split(key, 1 + len(logits))
    values = mean + jnp.exp(log_std) * jax.random.normal(keys[0], mean.shape)
    vectors = [values.clip(*space.bounds) if space.continuous else values]
    for scores, column_key in zip(logits, keys[1:], strict=True):
        soft = jax.nn.softmax(scores + jax.random.gumbel(column_key, scores.shape))
        hard = jax.nn.one_hot(soft.argmax(1), scores.shape[1])
        vectors.append(soft + jax.lax.stop_gradient(hard - soft))
    return jnp.hstack(vectors)
