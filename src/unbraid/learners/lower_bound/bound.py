"""The lower bound on Q of the lower-bound paper, section 4.2."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array

Values = Array | np.ndarray | float


def lower_bound(
    values: Values, distances: Values, credible: Values, span: float, slope: float, floor: float
) -> Array:
    """Returns the maximum of equation 7 over the credible styles.

    The arrays are [row, style]. `span` is `r_max − r_min`, and `slope` is `discount · K_V · K_P`.
    """
    bounds = values - span - slope * distances
    return jnp.maximum(jnp.where(credible, bounds, -jnp.inf).max(-1), floor)


def expected_distance(actions: Values, mean: Values, std: Values) -> Array:
    """Returns `E‖a − a'‖₁` for a Gaussian `a'` (proposition 14)."""
    z = jnp.asarray((actions - mean) / std)
    return jnp.sum(std * (z * erf(z / 2**0.5) + (2 / np.pi) ** 0.5 * jnp.exp(-(z**2) / 2)), -1)
