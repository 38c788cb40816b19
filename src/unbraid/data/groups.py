"""Which player or operator made each episode."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Groups:
    """The episodes of a group share a style."""

    column: str  # Of the metadata.
    names: tuple[str, ...]
    of_episodes: np.ndarray  # Each episode's position in `names`.
