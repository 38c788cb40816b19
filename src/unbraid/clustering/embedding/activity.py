"""The steps that the views of an episode are made from, and how much each of them counts."""

from typing import NamedTuple

import numpy as np

from unbraid.data.indexing import spread_rows, sums
from unbraid.data.trajectories import Trajectories

IDLE_WEIGHT = 1e-3


class Steps(NamedTuple):
    """Rows of some episodes, in order. `counts` says how many belong to each."""

    states: np.ndarray
    legal: np.ndarray
    actions: np.ndarray
    counts: np.ndarray
    earlier: np.ndarray  # The rest of a history.

    @classmethod
    def of(cls, data: Trajectories, episodes: np.ndarray, most: int) -> "Steps":
        rows, counts = spread_rows(data, episodes, most)
        earlier, states = np.hsplit(data.states(rows), [-current_size(data)])
        actions = data.action_space.as_vectors(data.encoded_actions(rows))
        return cls(states, data.legal_actions(rows).astype(np.float32), actions, counts, earlier)

    def inputs(self, history: bool) -> np.ndarray:
        """What was legal explains actions as a state does. Left out, it would pass for a style."""
        return np.hstack([self.earlier] * history + [self.states, self.legal])

    def activity(self, values: np.ndarray) -> np.ndarray:
        """1 where `values` change at half their episode's mean speed, and 0 where they rest."""
        speeds = self.speeds(values)
        usual = np.repeat(sums(speeds, self.counts) / self.counts, self.counts)
        lone = np.repeat(self.counts == 1, self.counts)
        return np.minimum(2 * speeds / (usual + 1e-12) + lone, 1) ** 2 + IDLE_WEIGHT

    def speeds(self, values: np.ndarray) -> np.ndarray:
        """To the next row. An episode's last row repeats the speed before it."""
        speeds = np.linalg.norm(np.diff(values, axis=0, append=values[-1:]), axis=1)
        lasts = self.counts.cumsum() - 1
        speeds[lasts] = np.where(self.counts > 1, speeds[lasts - 1], 0)
        return speeds

    def motion(self) -> np.ndarray:
        """The activity of the state or, in an episode whose state never changes, of the action."""
        moves = np.repeat(sums(self.speeds(self.states), self.counts) > 0, self.counts)
        return np.where(moves, self.activity(self.states), self.activity(self.actions))

    def decisions(self) -> np.ndarray:
        """A frame is idle where neither the state nor the action changes."""
        return np.maximum(self.activity(self.states), self.activity(self.actions))

    def elapsed(self, weights: np.ndarray) -> np.ndarray:
        """The share of its episode's weight that is over after each row."""
        totals = sums(weights.astype(float), self.counts)
        before = np.repeat(totals.cumsum() - totals, self.counts)
        return (weights.cumsum(dtype=float) - before) / np.repeat(totals, self.counts)


def current_size(data: Trajectories) -> int:
    """How many of a state's last columns are not an earlier step's.

    A history shows the previous action, which foretells a held key better than any style does.
    """
    space = data.observation_space
    return data.state_size if space.images else data.state_size // space.history
