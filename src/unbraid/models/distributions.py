"""The log-likelihood of `policy/likelihood.py`, bound to JAX so that it can be trained."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from unbraid.data.actions import ActionSpace
from unbraid.policy import likelihood


def log_likelihood(
    space: ActionSpace, outputs: Array, actions: ArrayLike, legal: ArrayLike, balanced: bool = False
) -> Array:
    """`balanced` weights each Gaussian by its standard deviation (β-NLL, Seitzer et al., 2022).

    With a plain likelihood, a network can give up on hard, rare states by predicting a large
    variance there. Those are the states in which a robot falls.
    """
    weigh = jax.lax.stop_gradient if balanced else None
    return likelihood.log_likelihood(space, outputs, actions, legal, jnp, jax.scipy.special, weigh)
