"""The E-step: from the likelihood of an episode's actions to a posterior over styles."""

import numpy as np
from msgspec import Struct, field

from unbraid.data.indexing import sums
from unbraid.policy.likelihood import clip_log_likelihoods


class EStep(Struct, frozen=True):
    """How an episode's actions and the states that it visits count towards its style."""

    posterior: str
    tempering: float
    occupancy_weight: float = field(name="visits")

    def evidence(
        self, log_likelihoods: np.ndarray, counts: np.ndarray, occupancy_score: np.ndarray
    ) -> np.ndarray:
        """The log posterior up to a constant. `log_likelihoods` is [row, style]."""
        if self.posterior == "paper":
            return np.logaddexp.reduceat(log_likelihoods, counts.cumsum() - counts, dtype=float)
        return self.combined(
            sums(clip_log_likelihoods(log_likelihoods).astype(float), counts), occupancy_score
        )

    def combined(
        self, episode_log_likelihoods: np.ndarray, occupancy_score: np.ndarray
    ) -> np.ndarray:
        return self.tempering * episode_log_likelihoods + self.occupancy_weight * occupancy_score


def posterior_from(evidence: np.ndarray) -> np.ndarray:
    """Under equal priors, as in SORL: a rare style is not charged for being rare."""
    return np.exp(evidence - np.logaddexp.reduce(evidence, axis=1, keepdims=True))
