"""The episodes that the search for styles looks at, so that its cost does not grow with the log."""

from dataclasses import dataclass

import numpy as np

from unbraid.data.indexing import positions
from unbraid.data.trajectories import Trajectories

MAX_EPISODES = 1500
EPISODES_PER_PLAYER = 6


@dataclass(frozen=True, eq=False)
class Sample:
    """Each of `episodes` stands for `weights` episodes of the log."""

    data: Trajectories
    episodes: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, data: Trajectories, rng: np.random.Generator, at_least: int = 0) -> "Sample":
        """Priority sampling by length, so that thousands of tiny episodes crowd nothing out."""
        size = max(MAX_EPISODES, at_least)
        if data.groups and data.episodes > size:
            return cls._of_players(data, 2 * size, rng)
        if data.episodes <= size:
            return cls(data, np.arange(data.episodes), np.ones(data.episodes))
        priority = data.lengths / (1 - rng.random(data.episodes))
        order = np.argsort(-priority)
        episodes = np.sort(order[:size])
        return cls(data, episodes, np.maximum(priority[order[size]] / data.lengths[episodes], 1))

    @classmethod
    def _of_players(cls, data: Trajectories, size: int, rng: np.random.Generator) -> "Sample":
        """Several episodes of each of some players, since one of each would pool nothing."""
        players = players_of(data)
        counts = np.bincount(players)
        turns = rng.permutation(len(counts))[players]
        order = np.lexsort((rng.random(data.episodes), turns))
        most = max(size // len(counts), EPISODES_PER_PLAYER)
        episodes = np.sort(order[positions(np.bincount(turns)) < most][:size])
        return cls(data, episodes, np.maximum(counts[players[episodes]] / most, 1))

    def only(self, places: np.ndarray) -> "Sample":
        return Sample(self.data, self.episodes[places], self.weights[places])

    def __len__(self) -> int:
        return len(self.episodes)

    @property
    def lengths(self) -> np.ndarray:
        return self.data.lengths[self.episodes]

    @property
    def steps(self) -> np.ndarray:
        """How many steps of the log each episode stands for."""
        return self.lengths * self.weights


def players_of(data: Trajectories) -> np.ndarray:
    """Each episode's group, from 0 and with none unused. Without groups, each is its own."""
    if data.groups is None:
        return np.arange(data.episodes)
    return np.unique(data.groups.of_episodes, return_inverse=True)[1]
