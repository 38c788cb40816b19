"""What clustering finds."""

from dataclasses import dataclass

import numpy as np

from unbraid.clustering.weighing import Weighing
from unbraid.policy.policy import Policy


@dataclass(frozen=True, eq=False, repr=False)
class Styles:
    """The styles of a log, numbered from 0 with the most steps first.

    The public attributes are `count`, `labels`, `posterior`, `diversity` and `held_out_gain`.
    """

    posterior: np.ndarray  # [episode, style]
    held_out_gain: float  # Nats per step over one policy for everything, on unseen episodes.
    fingerprint: str  # Of the data that the styles were found in.
    method: str
    settings: dict[str, object]
    # Together these give any episode its posterior.
    clones: tuple[Policy, ...]
    weighing: Weighing
    frequencies: np.ndarray
    centres: np.ndarray

    @property
    def count(self) -> int:
        return self.posterior.shape[1]

    @property
    def labels(self) -> np.ndarray:
        """Each episode's likeliest style."""
        return self.posterior.argmax(1)

    @property
    def diversity(self) -> float:
        """The entropy, in nats, of the styles' shares of episodes."""
        shares = np.unique(self.labels, return_counts=True)[1] / len(self.posterior)
        return float(shares @ np.log(1 / shares))

    def __repr__(self) -> str:
        return f"Styles({self.count} in {len(self.posterior)} episodes)"
