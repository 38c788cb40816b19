"""Episodes, checked and ready to train on."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

from unbraid.data.action_kinds import infer_action_space
from unbraid.data.actions import ActionKind
from unbraid.data.angle_detection import AngleDetector
from unbraid.data.angles import angle_notes
from unbraid.data.arrays import log_from_arrays, with_metadata
from unbraid.data.log import Log
from unbraid.data.masks import recorded_masks, with_whole_masks
from unbraid.data.normaliser import Normaliser, normaliser_for
from unbraid.data.observations import ObservationSpace
from unbraid.data.options import ReadOptions
from unbraid.data.preparing import limit_episode_length, prepare_log, with_column_names
from unbraid.data.stores.array_store import (
    Memory,
    blocks_of,
    current_store,
    memory_budget,
)
from unbraid.data.stores.lazy import HistoryStack, ProcessGroup, Rows
from unbraid.data.stores.step_arrays import StepArrays

ALL = slice(None)
WORKING_FRACTION = 1 / 10  # Of the memory budget, for one array of states.
SIDE_COLUMNS = 32
MIN_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Groups:
    """The episodes of a group share a style."""

    column: str  # Of the metadata.
    names: tuple[str, ...]
    of_episodes: np.ndarray  # Each episode's position in `names`.

    def at(self, episodes: np.ndarray) -> "Groups":
        """Of those episodes. The groups keep their numbers, so some may have no episode."""
        return replace(self, of_episodes=self.of_episodes[episodes])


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
            log = limit_episode_length(log, options.episode_length)
        self.action_space, actions, guesses = infer_action_space(log, options)
        self.observation_space = space = ObservationSpace.of(log.observations, options.history)
        self.action_names = tuple(at for each in log.actions for at in each.column_names("action"))
        self.options, self.store = options, current_store()
        self.budget = self.store.budget
        self.sources = tuple(sources)
        self.lengths = log.lengths
        self.terminated = log.terminated
        self.episode_ids = log.episode_ids
        self.metadata, self.varying = log.metadata, log.varying
        self.groups: Groups | None = None
        self.roles, self.engine = log.roles, log.engine
        self.notes = [*log.notes, *guesses]
        self.starts = log.lengths.cumsum() - log.lengths
        self.action_known = (
            np.ones(log.steps, bool) if log.action_known is None else log.action_known
        )
        self.steps = log.steps
        self.peers: ProcessGroup | None = None
        self.episode_process = np.zeros(
            len(log.lengths), int
        )  # The process that holds each episode.
        self.episode_fractions = np.ones(
            len(log.lengths)
        )  # Of a recorded episode, which `cut_at` divides.
        self.continues = np.zeros(len(log.lengths), bool)  # Whether the next row follows its last.
        self.next_states: np.ndarray | None = None  # `final_states`, where they are worked out.
        log = with_whole_masks(self.action_space, log)
        legal = recorded_masks(self.action_space, log, actions)
        self.mask_width = None if log.masks is None else log.masks.shape[1]
        # As the log lays them out.
        self.masks = None if log.masks is None else self.store.copy(log.masks)
        self.rewards = None if log.rewards is None else self.store.copy(log.rewards, float)
        rows = space.rows(log.observations, [field.values for field in log.observations])
        if options.angles:
            angles = AngleDetector(log).in_observations(rows, space.number_names())
            self.observation_space = structs.replace(space, angles=angles)
            self.notes += angle_notes(angles + self.action_space.angles)
        frames = space.frames(log.observations)
        self.arrays = StepArrays(
            *(HistoryStack(each, self.starts, space.history) for each in (rows, frames)),
            *(
                HistoryStack(each, self.starts)
                for each in (actions, legal, np.empty((log.steps, 0)))
            ),
        )
        finals = [field.final for field in log.observations if field.final is not None]
        complete = len(finals) == len(log.observations) and not space.images
        self.final_observations = space.rows(log.observations, finals) if complete else None
        self.fingerprints = self.arrays.fingerprints(log, self.rewards)
        self.fingerprint = self.fingerprints[space.history - 1]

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
        names: Mapping[str, Sequence[str]] | None = None,
        action_kind: str | None = None,
        episode_length: int | None = None,
        history: int | None = None,
        missing_action: float | str | None = None,
        angles: bool = True,
        memory: Memory = None,
    ) -> "Trajectories":
        """Episodes from arrays with a row per step. The arrays are copied, never changed.

        Observations and actions may be dicts of arrays, and arrays may hold words. The last seven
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
            names=names,
            action_kind=action_kind,
            episode_length=episode_length,
            history=history,
            missing_action=missing_action,
            angles=angles,
        )
        with memory_budget(memory):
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
            log = with_column_names(prepare_log(log, options), options.names)
            return cls(with_metadata(log, metadata or {}), options)

    def __repr__(self) -> str:
        return f"Trajectories({self.episodes} episodes, {self.steps} steps, {self.action_kind})"

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def unit(self) -> str:
        """What its episodes are to the user."""
        return "segment" if (self.episode_fractions < 1).any() else "episode"

    @property
    def action_kind(self) -> ActionKind:
        return self.action_space.kind

    @property
    def has_rewards(self) -> bool:
        return self.rewards is not None

    @cached_property
    def returns(self) -> np.ndarray | None:
        """Each episode's undiscounted return, or None without rewards."""
        return None if self.rewards is None else np.add.reduceat(self.rewards, self.starts)

    @cached_property
    def normaliser(self) -> Normaliser:
        """Of the numbers alone, until `encode_images` replaces it."""
        space = self.observation_space
        step = Normaliser.of(self.arrays.numbers.rows[ALL], angles=space.angles)
        return normaliser_for(space, *(np.tile(v, space.history) for v in (step.mean, step.gain)))

    @property
    def has_actions(self) -> np.ndarray:
        """For each episode, whether any of its actions is known."""
        return np.logical_or.reduceat(self.action_known, self.starts)

    @property
    def state_size(self) -> int:
        """Of `states`."""
        return len(self.normaliser.mean)

    @property
    def chunk_rows(self) -> int:
        """How many steps one piece of work may hold, with all that it derives from them."""
        width = self.state_size + sum(self.action_space.output_sizes) + SIDE_COLUMNS
        return max(int(WORKING_FRACTION * self.budget) // (4 * width), MIN_ROWS)

    def with_known_actions(self) -> tuple["Trajectories", np.ndarray]:
        """The steps whose action is known, and which episodes have any. Returns stay whole."""
        if self.action_known.all():
            return self, np.arange(self.episodes)
        rows, filled = self.store.empty((int(np.count_nonzero(self.action_known)),), int), 0
        for block in blocks_of(self.action_known):
            found = block.start + np.flatnonzero(self.action_known[block])
            rows[filled : (filled := filled + len(found))] = found
        counts = np.diff(np.searchsorted(rows, self.starts), append=len(rows))
        episodes = np.flatnonzero(counts)
        part = self._only(episodes, counts[episodes], rows)
        part.returns = None if self.returns is None else self.returns[episodes]
        part.final_observations = part.rewards = None
        return part, episodes

    def subset(
        self, episodes: np.ndarray, offsets: np.ndarray | int = 0, lengths: np.ndarray | None = None
    ) -> "Trajectories":
        """Those episodes, or a stretch of each. Their observations are not copied."""
        lengths = self.lengths[episodes] if lengths is None else lengths
        rows = np.repeat(self.starts[episodes] + offsets - (lengths.cumsum() - lengths), lengths)
        rows += np.arange(len(rows))
        part = self._only(episodes, lengths, rows)
        whole = offsets + lengths == self.lengths[episodes]
        finals = self.final_observations if whole.all() else None
        part.final_observations = None if finals is None else finals[episodes]
        part.rewards = None if self.rewards is None else self.rewards[rows]
        if self.next_states is not None and whole.all():
            part.next_states = self.next_states[episodes]
        part.terminated &= whole
        vars(part).pop("returns", None)
        return part

    def _only(self, episodes: np.ndarray, lengths: np.ndarray, rows: np.ndarray) -> "Trajectories":
        return self.replace(
            normaliser=self.normaliser,
            steps=len(rows),
            lengths=lengths,
            starts=lengths.cumsum() - lengths,
            terminated=self.terminated[episodes],
            episode_process=self.episode_process[episodes],
            episode_fractions=self.episode_fractions[episodes],
            continues=np.zeros(len(episodes), bool),
            next_states=None,
            episode_ids=[self.episode_ids[at] for at in episodes],
            metadata={},
            groups=self.groups and self.groups.at(episodes),
            action_known=self.action_known[rows],
            arrays=self.arrays.select(rows),
        )

    def replace(self, **changes: Any) -> "Trajectories":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def per_step(self, per_episode: np.ndarray) -> np.ndarray:
        return np.repeat(per_episode, self.lengths, axis=0)

    def episode_of(self, rows: np.ndarray) -> np.ndarray:
        """Each row's episode."""
        return np.searchsorted(self.starts, rows, "right") - 1

    def observations(self, rows: Rows = ALL) -> np.ndarray:
        """The observations as a policy takes them: as recorded, flattened, with their history."""
        numbers, space = self.arrays.numbers[rows], self.observation_space
        if not space.images:
            return numbers
        parts = (part for part in (numbers, self.arrays.frames[rows]) if part.shape[1])
        steps = [part.reshape(len(part), space.history, -1) for part in parts]
        return np.concatenate(steps, 2, dtype=np.float32).reshape(len(numbers), -1)

    def states(self, rows: Rows = ALL) -> np.ndarray:
        """The networks' inputs: standardised observations, with images replaced by features."""
        if self.observation_space.images:
            return self.arrays.states[rows]
        return self.normaliser(self.arrays.numbers[rows])

    def final_states(self, episodes: Rows = ALL) -> np.ndarray:
        """What followed each. Where that was not recorded, its last state is the nearest."""
        if self.next_states is not None:
            return self.next_states[episodes]
        lasts = self.starts[episodes] + self.lengths[episodes] - 1
        if self.final_observations is None:
            return self.states(lasts)
        final = self.final_observations[episodes]
        return self.normaliser(np.hstack([self.arrays.numbers[lasts][:, final.shape[1] :], final]))

    def encoded_actions(self, rows: Rows = ALL) -> np.ndarray:
        return self.arrays.actions[rows]

    def legal_actions(self, rows: Rows = ALL) -> np.ndarray:
        """[row, logit]; no columns where everything is always legal."""
        return self.arrays.legal[rows]

    def step_rewards(self, rows: Rows = ALL) -> np.ndarray:
        assert self.rewards is not None
        return self.rewards[rows]
