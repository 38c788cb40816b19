"""The sample of episodes that the search uses, so that its cost does not grow with the log."""

from dataclasses import dataclass

import numpy as np

from unbraid.clustering.geometry import renumber
from unbraid.data.indexing import ragged_arange
from unbraid.data.trajectories import Trajectories

MAX_EPISODES = 1500
EPISODES_PER_PLAYER = 6


@dataclass(frozen=True, eq=False)
class Sample:
    data: Trajectories
    episodes: np.ndarray
    weights: np.ndarray  # How many episodes of the log each sampled episode represents.

    @classmethod
    def of(cls, data: Trajectories, rng: np.random.Generator) -> "Sample":
        """Uses priority sampling by length, so that many tiny episodes do not fill the sample."""
        if data.episodes <= MAX_EPISODES:
            return cls(data, np.arange(data.episodes), np.ones(data.episodes))
        if data.groups:
            return cls._of_players(data, 2 * MAX_EPISODES, rng)
        priority = data.lengths / (1 - rng.random(data.episodes))
        order = np.argsort(-priority)
        episodes, threshold = np.sort(order[:MAX_EPISODES]), priority[order[MAX_EPISODES]]
        return cls(data, episodes, np.maximum(threshold / data.lengths[episodes], 1))

    @classmethod
    def _of_players(cls, data: Trajectories, size: int, rng: np.random.Generator) -> "Sample":
        """Samples several episodes of each sampled player, so that they can be pooled."""
        players = players_of(data)
        counts = np.bincount(players)
        shuffled = rng.permutation(len(counts))[players]
        order = np.lexsort((rng.random(data.episodes), shuffled))
        per_player = max(size // len(counts), EPISODES_PER_PLAYER)
        episodes = np.sort(order[ragged_arange(np.bincount(shuffled)) < per_player][:size])
        return cls(data, episodes, np.maximum(counts[players[episodes]] / per_player, 1))

    def subset(self, indices: np.ndarray) -> "Sample":
        return Sample(self.data, self.episodes[indices], self.weights[indices])

    @property
    def lengths(self) -> np.ndarray:
        return self.data.lengths[self.episodes]

    @property
    def steps(self) -> np.ndarray:
        return self.lengths * self.weights

    @property
    def players(self) -> np.ndarray:
        return renumber(players_of(self.data)[self.episodes])


def players_of(data: Trajectories) -> np.ndarray:
    """Returns each episode's group, from 0. Without groups, each episode is its own player."""
    return np.arange(data.episodes) if data.groups is None else renumber(data.groups.of_episodes)
