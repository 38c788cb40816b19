"""The E-step: from the likelihood of an episode's actions to a posterior over styles."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array
from msgspec import Struct
from scipy.special import softmax

from unbraid.clustering.sample import sums
from unbraid.data.spaces import ActionSpace
from unbraid.nn.adapters import Layers, apply_layers
from unbraid.nn.distributions import log_likelihood
from unbraid.training.loop import sweep

# A network is arbitrarily wrong in states that it never saw. One step may count this much.
MOST_NATS_PER_STEP = 10.0


class Weighing(Struct, frozen=True):
    """How an episode's actions and the states that it visits count towards its style."""

    posterior: str
    tempering: float
    visits: float

    def evidence(
        self, log_likelihoods: np.ndarray, counts: np.ndarray, closeness: np.ndarray
    ) -> np.ndarray:
        """The log posterior up to a constant. `log_likelihoods` is [row, style]."""
        if self.posterior == "paper":
            return np.logaddexp.reduceat(log_likelihoods, counts.cumsum() - counts, dtype=float)
        return self.combined(sums(bounded(log_likelihoods).astype(float), counts), closeness)

    def combined(self, episode_log_likelihoods: np.ndarray, closeness: np.ndarray) -> np.ndarray:
        return self.tempering * episode_log_likelihoods + self.visits * closeness


def bounded(log_likelihoods: np.ndarray) -> np.ndarray:
    return np.maximum(log_likelihoods, log_likelihoods.max(1, keepdims=True) - MOST_NATS_PER_STEP)


def posterior_from(evidence: np.ndarray) -> np.ndarray:
    """Under equal priors, as in SORL: a rare style is not charged for being rare."""
    return softmax(evidence, axis=1)


def row_log_likelihoods(
    space: ActionSpace, layers: Layers, observations: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    """Of encoded actions in standard observations, under one style's network."""
    return sweep(partial(_block, space, jax.device_put(layers)), observations, actions)


@partial(jax.jit, static_argnums=0)
def _block(space: ActionSpace, layers: Layers, observations: Array, actions: Array) -> Array:
    return log_likelihood(space, apply_layers(layers, observations), actions)
