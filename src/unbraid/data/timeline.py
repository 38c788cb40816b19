"""Which style plays at each step, and the segments that this cuts the episodes into."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid.data.stores.array_store import blocks_of

LEVELS = 32  # A posterior is kept as one value until it moves by about one in so many.


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """Stretches of one style, in the order of the logs. Together they cover every step.

    Each attribute has a row for each segment. `start` and `stop` (exclusive) count within the
    `episode`, and `posterior` is the mean of the steps'.
    """

    episode: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    posterior: np.ndarray

    @property
    def style(self) -> np.ndarray:
        return self.posterior.argmax(1)

    @property
    def confidence(self) -> np.ndarray:
        return self.posterior.max(1)

    def __len__(self) -> int:
        return len(self.episode)

    def __repr__(self) -> str:
        return f"Segments({len(self)} in {self.episode[-1] + 1} episodes)"


@dataclass(frozen=True, eq=False)
class Timeline:
    """The posterior of every step. Each row of it holds from its `firsts` to the next."""

    lengths: np.ndarray  # Of the episodes, each of which begins at one of `firsts`.
    firsts: np.ndarray
    posterior: np.ndarray

    @classmethod
    def of_episodes(cls, lengths: np.ndarray, posterior: np.ndarray) -> "Timeline":
        return cls(lengths, lengths.cumsum() - lengths, posterior)

    @classmethod
    def of_steps(cls, lengths: np.ndarray, posterior: np.ndarray) -> "Timeline":
        found, means = [], []
        starts = lengths.cumsum() - lengths
        for block in blocks_of(posterior):
            own = posterior[block]
            marks = np.column_stack([np.round(LEVELS * own), own.argmax(1)])
            changes = np.append(True, (marks[1:] != marks[:-1]).any(1))
            changes[starts[(starts >= block.start) & (starts < block.stop)] - block.start] = True
            firsts = np.flatnonzero(changes)
            totals = np.add.reduceat(own, firsts, dtype=float)
            found.append(block.start + firsts)
            means.append(totals / totals.sum(1, keepdims=True))
        return cls(lengths, np.concatenate(found), np.vstack(means))

    def at(self, rows: np.ndarray) -> np.ndarray:
        return self.posterior[np.searchsorted(self.firsts, rows, "right") - 1]

    def reordered(self, order: np.ndarray) -> "Timeline":
        return Timeline(self.lengths, self.firsts, self.posterior[:, order])

    @cached_property
    def totals(self) -> np.ndarray:
        """The steps that each style is expected to have played."""
        return self._sizes @ self.posterior

    @cached_property
    def segment_firsts(self) -> np.ndarray:
        changes = np.diff(self.posterior.argmax(1), prepend=-1) != 0
        return np.union1d(self._starts, self.firsts[changes])

    @cached_property
    def segments(self) -> Segments:
        firsts = self.segment_firsts
        episode = np.searchsorted(self._starts, firsts, "right") - 1
        start = firsts - self._starts[episode]
        stop = start + np.diff(firsts, append=self.lengths.sum())
        return Segments(episode, start, stop, self._means(firsts))

    @property
    def episode_posterior(self) -> np.ndarray:
        """Each style's share of each episode."""
        return self._means(self._starts)

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.diff(self.firsts, append=self.lengths.sum())

    def _means(self, firsts: np.ndarray) -> np.ndarray:
        if len(firsts) == len(self.firsts):
            return self.posterior
        places = np.searchsorted(self.firsts, firsts)
        totals = np.add.reduceat(self.posterior * self._sizes[:, None], places)
        return totals / np.add.reduceat(self._sizes, places)[:, None]
