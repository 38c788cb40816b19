"""The log-likelihood of actions under the distribution of `head.py`, in NumPy or in JAX."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import scipy.special

from unbraid.policy.head import Head, masked, split_outputs

# A network can be arbitrarily wrong in a state that it never saw, so one step's evidence is capped.
MAX_NATS_PER_STEP = 10.0
FAR_TAIL = -8.0


def log_likelihood(
    space: Head,
    outputs: Any,
    actions: Any,
    legal: Any,
    xp: ModuleType = np,
    special: ModuleType = scipy.special,
    weigh: Callable[[Any], Any] | None = None,
) -> Any:
    """`log π(a | s)` for each row of encoded `actions`. A constant column contributes nothing.

    Controllers saturate, so many recorded actions lie exactly at a bound. A plain Gaussian would
    pull its mean inwards and inflate its variance to cover them. This one is censored: a bound has
    the probability of the whole tail beyond it. `weigh` maps a Gaussian's standard deviation to
    the weight of its term.
    """
    mean, log_std, logits = split_outputs(space, masked(space, outputs, legal, xp), xp)
    total = xp.zeros(len(outputs))
    if space.continuous:
        (low, high), values = space.bounds, actions[:, np.array(list(space.continuous))]
        terms = censored_log_density(values, mean, log_std, space.bounds, xp, special)
        terms = terms * weigh(xp.exp(log_std)) if weigh else terms
        total += xp.where(low < high, terms, 0).sum(1)
    for column, scores in zip(space.discrete, logits, strict=True):
        chosen = actions[:, column, None] == xp.arange(scores.shape[1])
        total += xp.where(chosen, special.log_softmax(scores, axis=1), 0).sum(1)
    return total


def censored_log_density(
    values: Any, mean: Any, log_std: Any, bounds: Any, xp: ModuleType, special: ModuleType
) -> Any:
    (low, high), z_scores = bounds, (values - mean) * xp.exp(-log_std)
    tail = log_normal_cdf(xp.where(values <= low, z_scores, -z_scores), xp, special)
    density = (np.log(2 * np.pi).item() + z_scores**2) / -2 - log_std
    return xp.where((values <= low) | (values >= high), tail, density)


def log_normal_cdf(z: Any, xp: ModuleType = np, special: ModuleType = scipy.special) -> Any:
    """`log Φ(z)` to within 0.001 nat, in under a third of the time of JAX's `norm.logcdf`."""
    near, far, is_far = xp.maximum(z, FAR_TAIL), xp.minimum(z, FAR_TAIL), z < FAR_TAIL
    mass = xp.where(is_far, -((2 * np.pi) ** -0.5) / far, special.erfc(-near * 0.5**0.5) / 2)
    return xp.log(mass) - xp.where(is_far, far**2 / 2 + far**-2, 0)


def clip_log_likelihoods(log_likelihoods: np.ndarray) -> np.ndarray:
    """Raises each entry of [step, style] to within `MAX_NATS_PER_STEP` of its row's maximum."""
    return np.maximum(log_likelihoods, log_likelihoods.max(1, keepdims=True) - MAX_NATS_PER_STEP)
