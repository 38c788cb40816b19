"""The training examples of a recurrent policy: sequences of steps, with the actions before each."""

from typing import NamedTuple

import numpy as np

from unbraid.data.pauses import SAMPLE_STEPS, find_pauses
from unbraid.data.trajectories import Trajectories
from unbraid.models.policy_model import PAUSE_WEIGHT, Examples, StepBatch, Weights
from unbraid.policy.recurrent import MAX_HOLD, SAME, Past

MAX_LENGTH = 32


class SequenceBatch(NamedTuple):
    """Every array has the axes [sequence, time, ...]."""

    inputs: np.ndarray  # The states.
    actions: np.ndarray
    legal: np.ndarray
    past: Past
    weights: np.ndarray  # They are 0 after the end of the episode, and for unknown actions.
    memoryless_weights: np.ndarray


class Sequences(Examples):
    """`constants` is the most common value of each action column."""

    lazy = True

    def __init__(self, data: Trajectories, rng: np.random.Generator) -> None:
        self._data, self._pauses = data, find_pauses(data, rng)
        self.length = min(MAX_LENGTH, int(data.lengths.max()))
        rows = np.sort(rng.integers(data.steps, size=SAMPLE_STEPS))
        rows = np.append(rows[data.action_known[rows]], data.action_known.argmax())
        tallies = (np.unique(values, return_counts=True) for values in data.encoded_actions(rows).T)
        self.constants = np.array([values[counts.argmax()] for values, counts in tallies])

    def sampling_weights(self, rows: np.ndarray, step_weights: Weights) -> np.ndarray:
        """The steps of a sequence differ in weight, so the loss applies the weights."""
        return self._data.action_known[rows]

    def batch(self, rows: np.ndarray, step_weights: Weights) -> SequenceBatch:
        """Returns the sequence that has each row in its middle, as far as the episode allows."""
        data, episodes = self._data, self._data.episode_of(rows)
        starts, lengths = data.starts[episodes], data.lengths[episodes]
        latest = starts + np.maximum(lengths - self.length, 0)
        firsts = np.clip(rows - self.length // 2, starts, latest)
        steps, counted = data.windows(firsts, np.arange(self.length))
        flat = steps.ravel()
        parts = (x.reshape(*steps.shape, x.shape[1]) for x in StepBatch.of(data, flat))
        weights = step_weights(flat).reshape(steps.shape) * counted
        memoryless = weights * np.where(self._pauses[steps], PAUSE_WEIGHT, 1)
        states, actions, legal = parts
        past = recorded_past(data, firsts, self.length)
        return SequenceBatch(
            states, actions, legal, past, weights.astype("f"), memoryless.astype("f")
        )


def recorded_past(data: Trajectories, firsts: np.ndarray, length: int) -> Past:
    """Returns the `Past` of `length` steps from each row on. An unknown action erases it."""
    steps, known = data.windows(firsts, np.arange(-MAX_HOLD, length - 1))
    actions = data.encoded_actions(steps.ravel()).reshape(*steps.shape, -1)
    known, times = known[..., None], np.arange(steps.shape[1])[:, None]
    repeats = (np.abs(actions - np.roll(actions, 1, 1)) < SAME) & np.roll(known, 1, 1)
    hold_starts = np.maximum.accumulate(np.where(repeats, 0, times), axis=1)
    held = np.minimum(times - hold_starts + 1, MAX_HOLD)
    return Past(*((x * known)[:, -length:].astype(np.float32) for x in (actions, held)))
