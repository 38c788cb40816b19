"""Episodes, checked and ready to train on."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from unbraid.data.action_kinds import encode_actions
from unbraid.data.actions import ActionKind, ActionSpace
from unbraid.data.arrays import log_from_arrays
from unbraid.data.fields import as_text
from unbraid.data.log import Log
from unbraid.data.masks import recorded_masks
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.options import ReadOptions
from unbraid.data.preparing import cut, prepared
from unbraid.data.windows import Rows, Windows
from unbraid.errors import InputError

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

    def __init__(self, log: Log, options: ReadOptions, sources: Sequence[Source] = ()) -> None:
        """`log` has been through `prepared`."""
        if options.episode_length:
            log = cut(log, options.episode_length)
        self.action_space, self._actions, guesses = encode_actions(log, options)
        self.observation_space = space = ObservationSpace.of(log.observations, options.history)
        self.action_names = tuple(at for each in log.actions for at in each.column_names("action"))
        self.options = options
        self.sources = tuple(sources)
        self.lengths = log.lengths
        self.terminated = log.terminated
        self.episode_ids = log.episode_ids
        self.metadata = log.metadata
        self.roles = log.roles
        self.notes = [*log.notes, *guesses]
        self.starts = log.lengths.cumsum() - log.lengths
        self.acted = np.ones(log.steps, bool) if log.acted is None else log.acted
        self._legal = recorded_masks(self.action_space, log, self._actions)
        self.masks = None if log.masks is None else log.masks.copy()  # As the log lays them out.
        self._rewards = None if log.rewards is None else log.rewards.astype(float)
        rows = space.rows(log.observations, [field.values for field in log.observations])
        self._observations = Windows(rows, self.starts, space.history)
        finals = [field.final for field in log.observations if field.final is not None]
        complete = len(finals) == len(log.observations)
        self._final_observations = space.rows(log.observations, finals) if complete else None
        self.fingerprint = _digest(
            log.lengths.astype(np.int64),
            log.terminated,
            rows,
            np.hstack([field.table for field in log.actions], dtype=np.float32, casting="unsafe"),
            self._rewards,
            log.acted,
            None if log.masks is None else self._legal,
            None if space.history == 1 else np.array([space.history], np.int64),
        )

    @classmethod
    def from_arrays(
        cls,
        observations: ArrayLike | Mapping[str, Any],
        actions: ArrayLike | Mapping[str, Any],
        *,
        rewards: ArrayLike | None = None,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        episode_id: ArrayLike | None = None,
        next_observations: ArrayLike | Mapping[str, Any] | None = None,
        action_mask: ArrayLike | None = None,
        metadata: Mapping[str, ArrayLike] | None = None,
        action_kind: str | None = None,
        episode_length: int | None = None,
        history: int | None = None,
        missing_action: float | str | None = None,
    ) -> "Trajectories":
        """Episodes from arrays with a row per step. The arrays are copied, never changed.

        Observations and actions may be dicts of arrays, and arrays may hold words. The last four
        arguments are those of `unbraid.read`.

        Args:
            terminals: true on the last row of an episode that really ended.
            timeouts: true on the last row of one that was cut short. A terminal flag wins.
            episode_id: each row's episode, in place of the flags or beside them.
            next_observations: what followed each row. Without `timeouts` it also shows resets.
            action_mask: for each row, a flag per action id that is true where it was legal.
            metadata: columns with one value per episode, carried into `episodes.csv`.
        """
        options = ReadOptions.of(
            action_kind=action_kind,
            episode_length=episode_length,
            history=history,
            missing_action=missing_action,
        )
        log = log_from_arrays(
            observations,
            actions,
            rewards=rewards,
            terminals=terminals,
            timeouts=timeouts,
            episode_id=episode_id,
            next_observations=next_observations,
            action_mask=action_mask,
        )
        log = prepared(log, options)
        for name, values in (metadata or {}).items():
            if np.shape(values) != log.lengths.shape:
                raise InputError(
                    f"Metadata {name!r} has shape {np.shape(values)}, but needs one value for "
                    f"each of the {len(log.lengths)} episodes."
                )
        columns = {name: as_text(values) for name, values in (metadata or {}).items()}
        return cls(replace(log, metadata=columns), options)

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
        step, history = Normaliser.of(self._observations.rows), self.observation_space.history
        return Normaliser(np.tile(step.mean, history), np.tile(step.gain, history))

    @property
    def has_actions(self) -> np.ndarray:
        """For each episode, whether any of its actions is known."""
        return np.logical_or.reduceat(self.acted, self.starts)

    def acted_part(self) -> tuple["Trajectories", np.ndarray]:
        """The steps whose action is known, and which episodes have any. Returns stay whole."""
        if self.acted.all():
            return self, np.arange(self.episodes)
        counts = np.add.reduceat(self.acted.astype(int), self.starts)
        episodes, rows = np.flatnonzero(counts), np.flatnonzero(self.acted)
        part = copy.copy(self)
        part.returns = None if self.returns is None else self.returns[episodes]
        part.lengths, part.terminated = counts[episodes], self.terminated[episodes]
        part.starts = part.lengths.cumsum() - part.lengths
        part.episode_ids, part.metadata = [self.episode_ids[at] for at in episodes], {}
        part._observations, part._final_observations = self._observations.only(rows), None
        part._actions, part._legal = self._actions[rows], self._legal[rows]
        part.acted, part._rewards = self.acted[rows], None
        return part, episodes

    def recast(
        self,
        spaces: tuple[ObservationSpace, ActionSpace],
        normaliser: Normaliser,
        decisions: tuple[np.ndarray, np.ndarray, np.ndarray],
        acted: np.ndarray,
    ) -> "Trajectories":
        """The same episodes with other observations, actions and legal actions."""
        other = copy.copy(self)
        other.observation_space, other.action_space = spaces
        rows, other._actions, other._legal = decisions
        other._observations = Windows(rows, self.starts, spaces[0].history)
        other._final_observations, other.normaliser, other.acted = None, normaliser, acted
        return other

    def per_step(self, per_episode: np.ndarray) -> np.ndarray:
        return np.repeat(per_episode, self.lengths, axis=0)

    def raw_observations(self, rows: Rows = ALL) -> np.ndarray:
        return self._observations[rows]

    def step_observations(self, rows: Rows = ALL) -> np.ndarray:
        """Without the history."""
        if self.observation_space.history == 1:
            return self._observations[rows]
        return replace(self._observations, history=1)[rows]

    def standard_observations(self, rows: Rows = ALL) -> np.ndarray:
        return self.normaliser(self._observations[rows])

    def standard_final_observations(self) -> np.ndarray | None:
        final = self._final_observations
        if final is None:
            return None
        before = self._observations[self.lengths.cumsum() - 1][:, final.shape[1] :]
        return self.normaliser(np.hstack([before, final]))

    def encoded_actions(self, rows: Rows = ALL) -> np.ndarray:
        return self._actions[rows]

    def legal_actions(self, rows: Rows = ALL) -> np.ndarray:
        """[row, logit]; no columns where everything is always legal."""
        return self._legal[rows]

    def step_rewards(self, rows: Rows = ALL) -> np.ndarray:
        assert self._rewards is not None
        return self._rewards[rows]


def _digest(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(b"" if values is None else np.ascontiguousarray(values).data)
    return digest.hexdigest()
