"""The training examples of a flow policy, and the settings that it derives from the log."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from unbraid.data.chunks import subsample
from unbraid.data.pauses import find_pauses
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.models.neighbours import nearest_distances, style_probabilities, thinned
from unbraid.models.policy_model import PAUSE_WEIGHT, Examples, Weights
from unbraid.policy.flow import ChunkCoding, progress, trail_rate

SAMPLE_STEPS = 2**15
MAX_SEARCHED_STEPS = 2**18
MIN_TARGET_CORRELATION = 0.9
# A chunk is played until the actions' autocorrelation has fallen to this.
PLAYED_CORRELATION = 0.3
MAX_PLAYED, MAX_LENGTH = 16, 32
GAP_FRACTION, PATH_FRACTION, MAX_STATE_NOISE = 0.14, 0.3, 0.15
STALL_QUANTILE = 0.003


class ChunkBatch(NamedTuple):
    inputs: np.ndarray  # The states.
    codes: np.ndarray  # The chunk that starts at each state, as `ChunkCoding` defines it.
    known: np.ndarray  # [row, time]. False after the end of the episode, and for unknown actions.


class ChunkSettings(NamedTuple):
    coding: ChunkCoding
    played: int
    min_progress: float
    state_noise: float  # The standard deviation of the noise that training adds to the states.
    corrections: np.ndarray  # Maps noise on a state to the change in the codes that undoes it.


class ActionChunks(Examples):
    lazy = True

    def __init__(self, data: Trajectories, rng: np.random.Generator) -> None:
        self._data, self._pauses = data, find_pauses(data, rng)
        limit = min(SAMPLE_STEPS, data.chunk_rows)
        sample, _ = subsample(data, limit, np.zeros(data.episodes, int), rng)
        states, rows = sample.states(), np.flatnonzero(sample.action_known)
        anchors = find_anchors(states[rows], sample.encoded_actions(rows))
        offsets = sample.encoded_actions() - states @ anchors
        played = _correlation_time(sample, offsets)
        self._length = min(8 * played // 3, MAX_LENGTH)

        rows = rng.permutation(rows)[: limit // self._length]
        anchors = np.tile(anchors, self._length)
        offsets = self._chunks(sample, rows)[0] - states[rows] @ anchors
        coding = ChunkCoding(anchors, offsets.mean(0), np.maximum(offsets.std(0), 1e-3))
        min_progress = _min_progress(sample, states, played, find_pauses(sample, rng))
        corrections = _corrections(sample, states, self._length, played) / coding.scale
        noise = _state_noise(sample, states, played * bool(corrections.any()), rng)
        self.constants = ChunkSettings(coding, played, min_progress, noise, corrections)

    def style_posterior(self, styles: Assignment, rng: np.random.Generator) -> Weights:
        data, width = self._data, self._data.state_size + len(self.constants.coding.centre)
        # A log that is too large for a search of each step's neighbours is too large to memorise.
        if styles.count == 1 or data.steps > min(MAX_SEARCHED_STEPS, data.budget // (40 * width)):
            return super().style_posterior(styles, rng)
        rows, labels = np.arange(data.steps), data.per_step(styles.labels)
        states, codes, _ = self.batch(rows, np.ones_like)
        points = np.hstack([part / part.shape[1] ** 0.5 for part in (states, codes)])
        return style_probabilities(points, data.episode_of(rows), labels, rng).__getitem__

    def sampling_weights(self, rows: np.ndarray, step_weights: Weights) -> np.ndarray:
        return step_weights(rows) * np.where(self._pauses[rows], PAUSE_WEIGHT, 1)

    def batch(self, rows: np.ndarray, step_weights: Weights) -> ChunkBatch:
        states, coding = self._data.states(rows), self.constants.coding
        chunks, known = self._chunks(self._data, rows)
        return ChunkBatch(states, (chunks - coding.origin(states)) / coding.scale, known)

    def _chunks(self, data: Trajectories, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps, known = data.windows(rows, np.arange(self._length))
        return data.encoded_actions(steps.ravel()).reshape(len(rows), -1), known


def find_anchors(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Returns [state column, action column] slopes, with one for each absolute target.

    An action that tells the robot where to go almost equals a column of the state. What matters
    is the small difference between them, which a network would otherwise learn only roughly.
    """
    states, actions = states - states.mean(0), actions - actions.mean(0)
    state_stds, action_stds = (np.maximum(x.std(0), 1e-6) for x in (states, actions))
    correlations = (states / state_stds).T @ (actions / action_stds) / len(states)
    is_best = np.arange(len(state_stds))[:, None] == np.abs(correlations).argmax(0)
    is_anchor = is_best & (np.abs(correlations) > MIN_TARGET_CORRELATION)
    return np.where(is_anchor, correlations * action_stds / state_stds[:, None], 0)


def _correlation_time(data: Trajectories, offsets: np.ndarray) -> int:
    known = data.action_known
    offsets = (offsets - offsets[known].mean(0)) / np.maximum(offsets[known].std(0), 1e-3)
    episodes = np.where(known, data.per_step(np.arange(data.episodes)), np.nan)
    longest = int(np.clip(np.median(data.lengths) // 4, 1, MAX_PLAYED))
    for lag in range(1, longest):
        paired = episodes[lag:] == episodes[:-lag]
        early, late = offsets[:-lag][paired], offsets[lag:][paired]
        if (early * late).sum() <= PLAYED_CORRELATION * (early * early).sum():
            return lag
    return longest


def _state_noise(
    data: Trajectories, states: np.ndarray, corrected_steps: int, rng: np.random.Generator
) -> float:
    """Returns noise that covers part of the usual gap between a state and the nearest episode.

    A policy drifts into those gaps, and the noise teaches it to act there as it would nearby. More
    would blur precise moves, unless the actions steer back from it within `corrected_steps`.
    """
    rows = np.sort(thinned(np.arange(data.steps), data.steps, rng))
    gaps = nearest_distances(states[rows], data.episode_of(rows), np.arange(len(rows)))
    later = data.windows(rows, np.array([corrected_steps]))[0].ravel()
    paths = np.linalg.norm(states[later] - states[rows], axis=1)
    distance = max(GAP_FRACTION * np.median(gaps), PATH_FRACTION * np.median(paths))
    return float(min(distance / data.state_size**0.5, MAX_STATE_NOISE))


def _corrections(data: Trajectories, states: np.ndarray, length: int, played: int) -> np.ndarray:
    """Where an action is a displacement of a state column, the played actions steer back."""
    rows = np.flatnonzero(data.action_known[:-1] & (np.diff(data.per_step(data.starts)) == 0))
    if not len(rows):
        return np.zeros((data.state_size, length * len(data.action_space.columns)))
    slopes = find_anchors(states[rows + 1] - states[rows], data.encoded_actions(rows))
    return np.kron(np.arange(length) < played, -slopes / played)


def _min_progress(data: Trajectories, states: np.ndarray, played: int, pauses: np.ndarray) -> float:
    """Returns the `progress` that the players almost never fall below, except when they pause."""
    rate, values = trail_rate(played), []
    marks = np.column_stack([np.ones(len(states)), states])
    for rows in np.split(np.arange(data.steps), data.starts[1:]):
        moving = marks[rows[~pauses[rows]]]
        values.append(progress(moving, lfilter([0, rate], [1, rate - 1], moving, axis=0)))
    return float(np.quantile(np.concatenate(values), STALL_QUANTILE))
