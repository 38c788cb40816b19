"""Which style plays at each step, and the segments that this cuts the episodes into."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid.data.stores.array_store import blocks_of
from unbraid.data.trajectories import Trajectories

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


def split_episodes_at(data: Trajectories, firsts: np.ndarray) -> Trajectories:
    """The same steps, with an episode from each of those rows. They include `data.starts`."""
    owners, lengths = data.episode_of(firsts), np.diff(firsts, append=data.steps)
    continues = np.append(owners[1:] == owners[:-1], False)
    following = data.states(firsts + lengths - ~continues)
    following[~continues] = data.final_states()
    offsets, ids = firsts - data.starts[owners], data.episode_ids
    stretches = zip(owners.tolist(), offsets.tolist(), lengths.tolist(), strict=True)
    pieces = data.replace(
        normaliser=data.normaliser,
        lengths=lengths,
        starts=firsts,
        continues=continues,
        terminated=data.terminated[owners] & ~continues,
        episode_process=data.episode_process[owners],
        episode_fractions=data.episode_fractions[owners] * lengths / data.lengths[owners],
        episode_ids=[f"{ids[at]}[{start}:{start + size}]" for at, start, size in stretches],
        metadata={name: [own[at] for at in owners] for name, own in data.metadata.items()},
        groups=data.groups and data.groups.at(owners),
        next_states=following,
        final_observations=None,
    )
    vars(pieces).pop("returns", None)
    return pieces


def segments_of(data: Trajectories, firsts: np.ndarray) -> Trajectories:
    """`split_episodes_at`. Where all rewards come at the ends, each segment ends with its portion of that.

    Otherwise whoever played last would have earned it all.
    """
    pieces = split_episodes_at(data, firsts)
    if not data.has_rewards:
        return pieces
    scores = data.step_rewards(data.starts + data.lengths - 1)
    if np.count_nonzero(data.step_rewards()) > np.count_nonzero(scores):
        return pieces
    owners, rewards = data.episode_of(firsts), data.store.empty((data.steps,), float)
    rewards[:] = 0
    rewards[firsts + pieces.lengths - 1] = scores[owners] * pieces.episode_fractions
    return pieces.replace(rewards=rewards, terminated=data.terminated[owners])
