"""Episodes, checked and ready to train on."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from unbraid.data.scratch import LOG_SHARE, Memory, blocks_of, scratch, within
from unbraid.data.sight import Sight
from unbraid.data.windows import Column, Lazy, Rows, Windows
from unbraid.errors import InputError

ALL = slice(None)
WORKING_SHARE = 1 / 10  # Of the memory budget, for one array of states.
SEEN_AT_ONCE = 512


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
        self.options, self.scratch = options, scratch()
        self.budget = self.scratch.budget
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
        # As the log lays them out.
        self.masks = None if log.masks is None else self.scratch.copied(log.masks)
        self._rewards = None if log.rewards is None else self.scratch.copied(log.rewards, float)
        rows = space.rows(log.observations, [field.values for field in log.observations])
        self._observations = Windows(rows, self.starts, space.history)
        self._frames = Windows(space.frames(log.observations), self.starts, space.history)
        self._states: Windows | None = None  # What a `Sight` makes of both.
        finals = [field.final for field in log.observations if field.final is not None]
        complete = len(finals) == len(log.observations) and not space.pictures
        self._final_observations = space.rows(log.observations, finals) if complete else None
        self.fingerprint = _digest(
            log.lengths.astype(np.int64),
            log.terminated,
            rows,
            self._frames.rows,
            (
                np.hstack([each.table[at] for each in log.actions], dtype="f", casting="unsafe")
                for at in blocks_of(self._actions)
            ),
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
        memory: Memory = None,
    ) -> "Trajectories":
        """Episodes from arrays with a row per step. The arrays are copied, never changed.

        Observations and actions may be dicts of arrays, and arrays may hold words. The last five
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
        with within(memory):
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

    @property
    def state_size(self) -> int:
        """Of `standard_observations`."""
        return self.observation_space.size if self._states is None else self._states.rows.shape[1]

    @property
    def streams(self) -> bool:
        """Whether it passes the memory budget."""
        arrays = self._observations.rows, self._frames.rows, self._actions, self._legal
        return sum(each[:1].nbytes for each in arrays) * self.steps > LOG_SHARE * self.budget

    @property
    def rows_at_once(self) -> int:
        """How many states one array may hold."""
        return max(int(WORKING_SHARE * self.budget) // (4 * max(self.state_size, 1)), 256)

    def within(self, budget: int) -> "Trajectories":
        other = copy.copy(self)
        other.budget = budget
        return other

    def acted_part(self) -> tuple["Trajectories", np.ndarray]:
        """The steps whose action is known, and which episodes have any. Returns stay whole."""
        if self.acted.all():
            return self, np.arange(self.episodes)
        counts = np.add.reduceat(self.acted, self.starts, dtype=int)
        episodes = np.flatnonzero(counts)
        part = self._only(episodes, counts[episodes], np.flatnonzero(self.acted))
        part._final_observations = part._rewards = None
        return part, episodes

    def part(self, episodes: np.ndarray) -> "Trajectories":
        """Those episodes, which are in order. Their observations are not copied."""
        if len(episodes) == self.episodes:
            return self
        lengths = self.lengths[episodes]
        rows = np.repeat(self.starts[episodes] - (lengths.cumsum() - lengths), lengths)
        rows += np.arange(len(rows))
        return self._only(episodes, lengths, rows)

    def _only(self, episodes: np.ndarray, lengths: np.ndarray, rows: np.ndarray) -> "Trajectories":
        part, finals = copy.copy(self), self._final_observations
        part.returns = None if self.returns is None else self.returns[episodes]
        part.normaliser, part.lengths = self.normaliser, lengths
        part.starts, part.terminated = lengths.cumsum() - lengths, self.terminated[episodes]
        part.episode_ids = [self.episode_ids[at] for at in episodes]
        part.metadata = {key: [each[at] for at in episodes] for key, each in self.metadata.items()}
        part._observations, part._frames = self._observations.only(rows), self._frames.only(rows)
        part._states = self._states and self._states.only(rows)
        part._final_observations = None if finals is None else self.scratch.taken(finals, episodes)
        part._actions, part._legal, part.acted = (
            self.scratch.taken(each, rows) for each in (self._actions, self._legal, self.acted)
        )
        part._rewards = None if self._rewards is None else self.scratch.taken(self._rewards, rows)
        return part

    def seen_by(
        self, normaliser: Normaliser, advance: Callable[[int], None] = lambda _: None
    ) -> "Trajectories":
        """With the states that a `Sight` makes of its images. Without images, as it is."""
        if not isinstance(normaliser, Sight) or (self._states and self.normaliser is normaliser):
            return self
        states = self.scratch.empty((self.steps, len(normaliser.mean)), np.float32)
        for start in range(0, self.steps, SEEN_AT_ONCE):
            rows = slice(start, start + SEEN_AT_ONCE)
            states[rows] = normaliser.states(self._observations[rows], self._frames[rows])
            advance(len(states[rows]))
        other = copy.copy(self)
        other.normaliser, other._states = normaliser, Windows(states, self.starts, 1)
        return other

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
        other._frames = replace(self._frames, history=spaces[0].history)
        other._states = None
        return other.seen_by(normaliser)

    def per_step(self, per_episode: np.ndarray) -> np.ndarray:
        return np.repeat(per_episode, self.lengths, axis=0)

    def raw_observations(self, rows: Rows = ALL) -> np.ndarray:
        """As a policy takes them."""
        space = self.observation_space
        if not space.pictures:
            return self._observations[rows]
        parts = self._observations[rows], self._frames[rows]
        steps = [each.reshape(len(each), space.history, -1) for each in parts if each.shape[1]]
        return np.concatenate(steps, 2, dtype=np.float32).reshape(len(parts[0]), -1)

    def step_observations(self, rows: Rows = ALL) -> np.ndarray:
        """The numbers, without the history."""
        return replace(self._observations, history=1)[rows]

    def step_frames(self, rows: Rows = ALL) -> np.ndarray:
        return replace(self._frames, history=1)[rows]

    def numbers_and_frames(self) -> tuple[Lazy, Lazy]:
        """Each with the history, and as recorded."""
        numbers, frames = (
            Lazy(self.steps, each.__getitem__, self.streams)
            for each in (self._observations, self._frames)
        )
        return numbers, frames

    def standard_observations(self, rows: Rows = ALL) -> np.ndarray:
        if self._states:
            return self._states[rows]
        return self.normaliser(self._observations[rows])

    def states(self, rows: np.ndarray | None = None) -> Column:
        """`standard_observations`, which may be too many to hold."""
        count = self.steps if rows is None else len(rows)
        if count <= self.rows_at_once:
            return self.standard_observations(ALL if rows is None else rows)
        return Lazy(
            count,
            lambda at: self.standard_observations(at if rows is None else rows[at]),
            self.streams,
        )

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


def _digest(*parts: np.ndarray | Iterator[np.ndarray] | None) -> str:
    digest = hashlib.sha256()
    for part in parts:
        for values in () if part is None else [part] if isinstance(part, np.ndarray) else part:
            digest.update(np.ascontiguousarray(values).data if values.size else b"")
    return digest.hexdigest()
