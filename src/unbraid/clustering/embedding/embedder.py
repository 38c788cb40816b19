"""The episode embeddings: how an episode acts, which states it visits, and where it ends."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from unbraid.data.chunks import evenly_spaced_rows, map_episodes
from unbraid.data.indexing import ragged_sum
from unbraid.data.trajectories import Trajectories
from unbraid.policy.layers import Layers, apply_layers

DIRECTIONS = 6
FREQUENCIES = 128
MAX_EPISODE_STEPS = 500
BLOCK_ROWS = 2**12
ENDING_FRACTION = 0.05
IDLE_WEIGHT = 1e-3
MIN_DISTANCE = 0.1  # Two styles differ by at least this. Unrelated states or actions differ by 1.
MIN_GAIN = 0.1

# The columns of `Embedder.embed`.
_EDGES = np.cumsum([0, DIRECTIONS, 2 * FREQUENCIES, 2 * FREQUENCIES, 2 * FREQUENCIES]).tolist()
_NAMES = ("actions", "states", "endings", "start")
COLUMNS = {name: slice(*_EDGES[i : i + 2]) for i, name in enumerate(_NAMES)}
FINAL_SPEED, ACTIVE_STEPS = _EDGES[-1], _EDGES[-1] + 1


def current_size(data: Trajectories) -> int:
    """Returns the number of columns at the end of a state that describe the current step."""
    space = data.observation_space
    return data.state_size if space.images else data.state_size // space.history


class StepSample(NamedTuple):
    """Steps of some episodes, in order. `counts` says how many belong to each episode."""

    states: np.ndarray
    legal: np.ndarray
    actions: np.ndarray
    counts: np.ndarray
    history: np.ndarray  # Earlier steps, which predict a held key better than a style does.

    @classmethod
    def of(cls, data: Trajectories, episodes: np.ndarray, cap: int) -> "StepSample":
        rows, counts = evenly_spaced_rows(data, episodes, cap)
        history, states = np.hsplit(data.states(rows), [-current_size(data)])
        actions = data.action_space.as_vectors(data.encoded_actions(rows))
        return cls(states, data.legal_actions(rows).astype(np.float32), actions, counts, history)

    def inputs(self, history: bool) -> np.ndarray:
        # The mask is an input, so that different legal actions are not mistaken for styles.
        return np.hstack([self.history] * history + [self.states, self.legal])

    def activity(self, values: np.ndarray) -> np.ndarray:
        """Returns about 0 where `values` rest, rising to 1 at half of the episode's mean speed."""
        speeds = self.speeds(values)
        means = np.repeat(ragged_sum(speeds, self.counts) / self.counts, self.counts)
        single = np.repeat(self.counts == 1, self.counts)
        return np.minimum(2 * speeds / (means + 1e-12) + single, 1) ** 2 + IDLE_WEIGHT

    def speeds(self, values: np.ndarray) -> np.ndarray:
        """Returns the distance to the next row. An episode's last row repeats the one before."""
        speeds = np.linalg.norm(np.diff(values, axis=0, append=values[-1:]), axis=1)
        lasts = self.counts.cumsum() - 1
        speeds[lasts] = np.where(self.counts > 1, speeds[lasts - 1], 0)
        return speeds

    def state_weights(self) -> np.ndarray:
        moves = np.repeat(ragged_sum(self.speeds(self.states), self.counts) > 0, self.counts)
        return np.where(moves, self.activity(self.states), self.activity(self.actions))

    def action_weights(self) -> np.ndarray:
        return np.maximum(self.activity(self.states), self.activity(self.actions))

    def progress(self, weights: np.ndarray) -> np.ndarray:
        """Returns the fraction of its episode's weight that has passed after each row."""
        totals = ragged_sum(weights.astype(float), self.counts)
        before = np.repeat(totals.cumsum() - totals, self.counts)
        return (weights.cumsum(dtype=float) - before) / np.repeat(totals, self.counts)


class ActionEmbedder(NamedTuple):
    """A network predicts the log's mean action, and directions in which a player may deviate.

    An episode's action embedding holds its residuals along those directions.
    """

    layers: Layers  # The first layer subtracts the prediction of a linear policy.
    gains: np.ndarray  # How much of a deviation along each direction persists.
    history: bool  # Whether the network reads the earlier steps of a history.

    def embed(self, steps: StepSample, means: csr_array) -> np.ndarray:
        """Returns [episode, direction], in action units. `means` averages rows into episodes."""
        inputs = steps.inputs(self.history)
        targets = apply_layers(self.layers[:1], np.hstack([inputs, steps.actions]))
        residuals, directions = deviations(self.layers[1:], inputs, targets, np)
        scores = means @ (residuals[:, None] @ directions)[:, 0]
        # Ridge regression keeps more informative states from looking like a stronger habit.
        grams = means @ (directions.mT @ directions).reshape(-1, DIRECTIONS**2)
        grams = grams.reshape(-1, DIRECTIONS, DIRECTIONS) + np.eye(DIRECTIONS)
        return 2 * self.gains * np.linalg.solve(grams, scores[..., None])[..., 0]


def deviations(layers: Layers, inputs: Any, targets: Any, xp: ModuleType) -> tuple[Any, Any]:
    """Returns the residuals, and the directions as [row, action column, direction]."""
    outputs, width = apply_layers(layers, inputs, xp), targets.shape[1]
    return targets - outputs[:, :width], outputs[:, width:].reshape(-1, width, DIRECTIONS)


@dataclass(frozen=True, eq=False)
class Embedder:
    frequencies: np.ndarray
    actions: ActionEmbedder

    def distance(self, kind: str, difference: np.ndarray) -> float:
        """Measures a difference of two means. Means have little noise, so shrinkage is undone."""
        gains = self.actions.gains + MIN_GAIN if kind == "actions" else 1
        return float(np.linalg.norm(difference / gains))

    def embed(self, data: Trajectories) -> np.ndarray:
        """Returns [episode, column]. Every step must have an action."""
        return map_episodes(data, lambda log, _: self.embed_episodes(log, np.arange(log.episodes)))

    def embed_episodes(
        self, data: Trajectories, episodes: np.ndarray, until: float = np.inf
    ) -> np.ndarray:
        """Embeds the first `until` active steps of the given episodes."""
        numbers = np.minimum(data.lengths[episodes], MAX_EPISODE_STEPS).cumsum() // BLOCK_ROWS
        blocks = np.split(episodes, np.flatnonzero(np.diff(numbers)) + 1)
        return np.vstack([self._embed_block(data, block, until) for block in blocks])

    def _embed_block(self, data: Trajectories, episodes: np.ndarray, until: float) -> np.ndarray:
        steps = StepSample.of(data, episodes, MAX_EPISODE_STEPS)
        counts, moving = steps.counts, steps.state_weights()
        progress, edges = steps.progress(moving), np.append(0, counts.cumsum())
        active_steps = ragged_sum(moving, counts) * data.lengths[episodes] / counts
        early = progress * np.repeat(active_steps, counts) <= until
        early[edges[:-1]] = True

        def means(weights: np.ndarray) -> csr_array:
            fractions = (weights / np.repeat(ragged_sum(weights, counts), counts)).astype(
                np.float32
            )
            return csr_array((fractions, np.arange(len(fractions)), edges))

        phases, speeds = steps.states @ self.frequencies, steps.speeds(steps.states)
        waves = np.hstack([np.cos(phases), np.sin(phases)]) / np.float32(FREQUENCIES**0.5)
        ending = 1.0 * (progress > 1 - ENDING_FRACTION)
        columns = (
            self.actions.embed(steps, means(steps.action_weights() * early)),
            means(moving * early) @ waves,
            means(ending) @ waves,
            waves[edges[:-1]],
            means(ending) @ speeds / (means(moving) @ speeds + 1e-12),
            active_steps,
        )
        return np.column_stack(columns).astype(np.float32)
