"""The lower bound on Q (the paper's propositions 1 and 14)."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array

Amounts = Array | np.ndarray | float


def expected_distance(
    actions: Amounts, mean: Amounts, std: Amounts, low: Amounts, high: Amounts
) -> Array:
    """`E‖a − a'‖₁` for `a'` a Gaussian draw clipped to the bounds, within which `a` lies."""

    def beyond(gap: Amounts) -> Array:
        """How far a draw passes a point `gap` beyond its mean, on average."""
        steps = jnp.minimum(gap / std, 6)
        bell = jnp.exp(-(steps**2) / 2) / jnp.sqrt(2 * jnp.pi)
        return jnp.multiply(std, bell - steps * (1 - erf(steps / jnp.sqrt(2))) / 2)

    gap = jnp.abs(actions - mean)
    return jnp.sum(gap + 2 * beyond(gap) - beyond(high - mean) - beyond(mean - low), -1)


def lower_bound(
    values: Amounts,
    distances: Amounts,
    credible: Amounts,
    reward_span: Amounts,
    discounted_slope: Amounts,
    floor: Amounts,
) -> Array:
    """The best that a credible style guarantees of an action this far from its own.

    The first three arguments are [row, style].
    """
    bounds = values - reward_span - discounted_slope * distances
    return jnp.maximum(jnp.where(credible, bounds, -jnp.inf).max(-1), floor)
