"""Which player or operator made each episode."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Groups:
    """The episodes of a group share a style."""

    column: str  # Of the metadata.
    names: tuple[str, ...]
    of_episodes: np.ndarray  # Each episode's position in `names`.

    def at(self, episodes: np.ndarray) -> "Groups":
        """Of those episodes. The groups keep their numbers, so some may have no episode."""
        return replace(self, of_episodes=self.of_episodes[episodes])
