"""From a network's outputs to encoded actions, in NumPy."""

from types import ModuleType
from typing import Any

import numpy as np

from unbraid.data.actions import ActionSpace

# In units of the column's deviation in the data. The floor keeps a scripted, noiseless
# controller's likelihood finite.
LOG_STD_RANGE = (-3.5, 1.5)


def split_outputs(
    space: ActionSpace, outputs: Any, xp: ModuleType = np
) -> tuple[Any, Any, list[Any]]:
    """Means, log deviations, and each choice's logits. `xp` is NumPy or `jax.numpy`."""
    mean, spread, *logits = xp.split(outputs, np.cumsum(space.output_sizes)[:-1], axis=1)
    low, high = LOG_STD_RANGE
    return mean, (low + high) / 2 + (high - low) / 2 * xp.tanh(spread / 2), logits


def choose(
    space: ActionSpace,
    outputs: np.ndarray,
    mask: np.ndarray | None,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """The likeliest encoded actions or, given `rng`, a draw. `mask` has a flag per logit."""
    if mask is not None:
        outputs = masked(space, outputs, mask)
    mean, log_std, logits = split_outputs(space, outputs)
    actions = np.empty((len(outputs), len(space.columns)), np.float32)
    if rng is not None:
        mean = mean + np.exp(log_std) * rng.standard_normal(mean.shape)
        logits = [scores + rng.gumbel(size=scores.shape) for scores in logits]
    actions[:, list(space.continuous)] = mean
    for at, scores in zip(space.discrete, logits, strict=True):
        actions[:, at] = scores.argmax(1)
    return actions


def chances(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def masked(space: ActionSpace, outputs: Any, legal: Any, xp: ModuleType = np) -> Any:
    """With no chance left to what is not legal. Finite, so that gradients stay so."""
    first_logit = 2 * len(space.continuous)
    return xp.hstack([outputs[:, :first_logit], xp.where(legal, outputs[:, first_logit:], -1e30)])
