"""The E-step: from the likelihood of an episode's actions to a posterior over styles."""

import numpy as np
from msgspec import Struct, field

from unbraid.data.indexing import ragged_sum
from unbraid.policy.likelihood import clip_log_likelihoods


class EStep(Struct, frozen=True):
    posterior: str  # "paper" is SORL's equation 2. "exact" is Unbraid's form.
    tempering: float
    occupancy_weight: float = field(name="visits")

    def evidence(self, log_likelihoods: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Maps [step, style] to each episode's unnormalised log posterior. `counts` are lengths."""
        if self.posterior == "paper":
            return np.logaddexp.reduceat(log_likelihoods, counts.cumsum() - counts, dtype=float)
        clipped = clip_log_likelihoods(log_likelihoods).astype(float)
        return self.tempering * ragged_sum(clipped, counts)

    def with_occupancy(self, evidence: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
        return evidence + (self.posterior != "paper") * self.occupancy_weight * occupancy


def posterior_from(evidence: np.ndarray) -> np.ndarray:
    """Normalises under a uniform prior, as in SORL, so that a rare style is not penalised."""
    return np.exp(evidence - np.logaddexp.reduce(evidence, axis=1, keepdims=True))
