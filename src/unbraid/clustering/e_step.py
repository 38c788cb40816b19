"""The E-step: from the likelihood of an episode's actions to a posterior over styles."""

import numpy as np
from msgspec import Struct, field

from unbraid.data.indexing import ragged_sum
from unbraid.policy.likelihood import clip_log_likelihoods


class EStep(Struct, frozen=True):
    posterior: str  # "paper" is SORL's equation 2. "exact" is Unbraid's form, in `combine`.
    tempering: float
    occupancy_weight: float = field(name="visits")

    def evidence(
        self, log_likelihoods: np.ndarray, counts: np.ndarray, occupancy: np.ndarray
    ) -> np.ndarray:
        """Maps [step, style] to each episode's unnormalised log posterior. `counts` are lengths."""
        if self.posterior == "paper":
            return np.logaddexp.reduceat(log_likelihoods, counts.cumsum() - counts, dtype=float)
        totals = ragged_sum(clip_log_likelihoods(log_likelihoods).astype(float), counts)
        return self.combine(totals, occupancy)

    def combine(self, episode_log_likelihoods: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
        return self.tempering * episode_log_likelihoods + self.occupancy_weight * occupancy


def posterior_from(evidence: np.ndarray) -> np.ndarray:
    """Normalises under a uniform prior, as in SORL, so that a rare style is not penalised."""
    return np.exp(evidence - np.logaddexp.reduce(evidence, axis=1, keepdims=True))
