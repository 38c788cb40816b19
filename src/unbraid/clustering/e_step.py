"""The E-step: from the likelihood of an episode's actions to a posterior over styles."""

import numpy as np
from msgspec import Struct

from unbraid.clustering.sample import sums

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
    return np.exp(evidence - np.logaddexp.reduce(evidence, axis=1, keepdims=True))
