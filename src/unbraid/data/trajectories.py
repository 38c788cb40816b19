"""Episodes, checked and ready to train on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from unbraid.data.action_kinds import action_space_of
from unbraid.data.arrays import as_text, log_from_arrays
from unbraid.data.log import Log
from unbraid.data.normaliser import Normaliser
from unbraid.data.spaces import ActionKind, ObservationSpace
from unbraid.errors import InputError

MOST_OBSERVATION_VALUES = 4096

Rows = np.ndarray | slice
ALL = slice(None)


class Source(Struct, frozen=True):
    path: str
    format: str


class Trajectories:
    """Episodes of observations, actions and perhaps rewards.

    Make one with `unbraid.read` or `Trajectories.from_arrays`. The public attributes are
    `episodes`, `steps`, `lengths`, `returns`, `terminated`, `episode_ids`, `metadata`,
    `action_kind`, `has_rewards` and `notes`.
    """

    def __init__(
        self, log: Log, *, action_kind: str | None = None, sources: Sequence[Source] = ()
    ) -> None:
        self.observation_space = ObservationSpace(log.observations.shape[1:])
        if self.observation_space.size > MOST_OBSERVATION_VALUES:
            raise InputError(
                f"An observation of shape {self.observation_space.shape} has more than "
                f"{MOST_OBSERVATION_VALUES} values. Images are not supported; log features instead."
            )
        self.action_space, guesses = action_space_of(log, action_kind)
        self.sources = tuple(sources)
        self.lengths = log.lengths
        self.terminated = log.terminated
        self.episode_ids = log.episode_ids
        self.metadata = log.metadata
        self.notes = [*log.notes, *guesses]
        self.starts = log.lengths.cumsum() - log.lengths
        self._observations = _float_rows(log.observations)
        self._actions = self.action_space.encode(log.actions)
        self._rewards = None if log.rewards is None else log.rewards.astype(float)
        final = log.final_observations
        self._final_observations = None if final is None else _float_rows(final)
        self.fingerprint = _digest(
            log.lengths.astype(np.int64),
            log.terminated,
            self._observations,
            _float_rows(log.actions),
            self._rewards,
        )

    @classmethod
    def from_arrays(
        cls,
        observations: ArrayLike,
        actions: ArrayLike,
        *,
        rewards: ArrayLike | None = None,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        episode_id: ArrayLike | None = None,
        next_observations: ArrayLike | None = None,
        metadata: Mapping[str, ArrayLike] | None = None,
        action_kind: str | None = None,
    ) -> "Trajectories":
        """Episodes from arrays with a row per step. The arrays are copied, never changed.

        Args:
            terminals: true on the last row of an episode that really ended.
            timeouts: true on the last row of one that was cut short. A terminal flag wins.
            episode_id: each row's episode, in place of the flags or beside them.
            next_observations: what followed each row. Without `timeouts` it also shows resets.
            metadata: columns with one value per episode, carried into `episodes.csv`.
            action_kind: "discrete" or "continuous", in place of the guess.
        """
        log = log_from_arrays(
            observations,
            actions,
            rewards=rewards,
            terminals=terminals,
            timeouts=timeouts,
            episode_id=episode_id,
            next_observations=next_observations,
        )
        for name, values in (metadata or {}).items():
            if np.shape(values) != log.lengths.shape:
                raise InputError(
                    f"Metadata {name!r} has shape {np.shape(values)}, but needs one value for "
                    f"each of the {len(log.lengths)} episodes."
                )
        columns = {name: as_text(values) for name, values in (metadata or {}).items()}
        return cls(replace(log, metadata=columns), action_kind=action_kind)

    def __repr__(self) -> str:
        return f"Trajectories({self.episodes} episodes, {self.steps} steps, {self.action_kind})"

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return len(self._actions)

    @property
    def action_kind(self) -> ActionKind:
        return self.action_space.kind

    @property
    def has_rewards(self) -> bool:
        return self._rewards is not None

    @cached_property
    def returns(self) -> np.ndarray | None:
        """Each episode's undiscounted return, or None without rewards."""
        return None if self._rewards is None else np.add.reduceat(self._rewards, self.starts)

    @cached_property
    def normaliser(self) -> Normaliser:
        return Normaliser.of(self._observations)

    def rows_of(self, episode: int) -> slice:
        return slice(self.starts[episode], self.starts[episode] + self.lengths[episode])

    def per_step(self, per_episode: np.ndarray) -> np.ndarray:
        return np.repeat(per_episode, self.lengths, axis=0)

    def raw_observations(self, rows: Rows = ALL) -> np.ndarray:
        return self._observations[rows]

    def standard_observations(self, rows: Rows = ALL) -> np.ndarray:
        return self.normaliser(self._observations[rows])

    def standard_final_observations(self) -> np.ndarray | None:
        final = self._final_observations
        return None if final is None else self.normaliser(final)

    def encoded_actions(self, rows: Rows = ALL) -> np.ndarray:
        return self._actions[rows]

    def step_rewards(self, rows: Rows = ALL) -> np.ndarray:
        assert self._rewards is not None
        return self._rewards[rows]


def _float_rows(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32, order="C").reshape(len(values), -1)


def _digest(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(b"" if values is None else values.data)
    return digest.hexdigest()
