"""The episodes that the search for styles looks at, so that its cost does not grow with the log."""

from dataclasses import dataclass

import numpy as np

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


def spread_rows(
    data: Trajectories, episodes: np.ndarray, most: int, opening: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` rows of each episode, spread over its length; and how many each gave.

    The first `opening` steps, which must be fewer than `most`, are always among them.
    """
    lengths = data.lengths[episodes]
    counts = np.minimum(lengths, most)
    position = positions(counts)
    stride = np.where(lengths > most, (lengths - opening) / (most - opening), 1)
    # An even stride could fall in step with a gait; the golden ratio's jitter cannot.
    jitter = position * 0.6180339887 % 1
    later = opening + ((position - opening + jitter) * np.repeat(stride, counts)).astype(int)
    steps = np.where(position < opening, position, later)
    return np.repeat(data.starts[episodes], counts) + steps, counts


def positions(counts: np.ndarray) -> np.ndarray:
    """For runs of rows of these sizes, each row's place within its run."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def sums(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The total of each run of rows. No run may be empty."""
    return np.add.reduceat(values, counts.cumsum() - counts)


def rows_within(lengths: np.ndarray, budget: int, at_least: int) -> int:
    """The largest cap on rows per episode that keeps all of them within `budget`."""
    ordered = np.sort(lengths)
    caps = (budget - (ordered.cumsum() - ordered)) // np.arange(len(ordered), 0, -1)
    return int(max(np.minimum(caps, ordered).max(), at_least))


def deal_folds(labels: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each episode, dealt like cards so that every cluster is spread over them."""
    order = np.lexsort((rng.random(len(labels)), labels))
    return np.argsort(order) % folds
