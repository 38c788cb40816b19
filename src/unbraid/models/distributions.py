"""The likelihood of actions: a censored Gaussian per range, a softmax per choice."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float

from unbraid.data.actions import ActionSpace
from unbraid.policy.head import masked, split_outputs

FAR = -8.0


def log_likelihood(
    space: ActionSpace,
    outputs: Float[Array, "row output"],
    actions: Float[Array, "row column"],
    legal: Bool[Array, "row logit"],
    balanced: bool = False,
) -> Float[Array, " row"]:
    """`actions` are encoded; `legal` may be empty. A column that never varied counts for nothing.

    `balanced` makes it a training objective, with each Gaussian weighted by its deviation (β-NLL
    at β = ½, Seitzer et al., 2022). A plain likelihood lets the network give up on hard, rare
    states by widening its deviation there, and those are the states in which a robot falls.
    """
    if legal.shape[1]:
        outputs = masked(space, outputs, legal, jnp)
    mean, log_std, logits = split_outputs(space, outputs, jnp)
    total = jnp.zeros(len(actions))
    if ranges := space.continuous:
        low, high = space.bounds
        values = actions[:, np.array(list(ranges))]
        columns = censored_gaussian(values, mean, log_std, low, high)
        if balanced:
            columns *= jax.lax.stop_gradient(jnp.exp(log_std))
        total += jnp.where(low < high, columns, 0).sum(1)
    for at, scores in zip(space.discrete, logits, strict=True):
        chosen = actions[:, at, None] == jnp.arange(scores.shape[1])
        total += jnp.where(chosen, jax.nn.log_softmax(scores), 0).sum(1)
    return total


def censored_gaussian(
    values: Array, mean: Array, log_std: Array, low: np.ndarray, high: np.ndarray
) -> Array:
    """Log-likelihood of a Gaussian draw that was clipped: a bound has the whole tail beyond it.

    Controllers saturate, so many recorded actions sit exactly at a bound. A plain Gaussian
    would pull its mean inside the bound and inflate its deviation to cover them.
    """
    distance = (values - mean) * jnp.exp(-log_std)
    tail = log_tail(jnp.where(values <= low, distance, -distance))
    density = norm.logpdf(distance) - log_std
    return jnp.where((values <= low) | (values >= high), tail, density)


def log_tail(distance: Array) -> Array:
    """`log Φ`, to within 0.001 nat. It takes under a third of the time of JAX's `norm.logcdf`."""
    near, far, beyond = jnp.maximum(distance, FAR), jnp.minimum(distance, FAR), distance < FAR
    mass = jnp.where(beyond, -((2 * np.pi) ** -0.5) / far, erfc(-near * 0.5**0.5) / 2)
    return jnp.log(mass) - jnp.where(beyond, far**2 / 2 + far**-2, 0)
