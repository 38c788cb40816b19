"""Three views of an episode, each a mean over its steps: how it acts, where it goes and ends."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from unbraid.clustering.embedding.action_scores import SCORES, ActionScores
from unbraid.clustering.embedding.activity import Steps
from unbraid.data.chunks import map_episodes
from unbraid.data.indexing import sums
from unbraid.data.trajectories import Trajectories

FREQUENCIES = 128
MAX_STEPS = 500  # Of an episode.
BLOCK_ROWS = 2**12
ENDING = 0.05  # Of an episode.
# The smallest difference that is a style, where two unrelated states or actions are about 1 apart.
RESOLUTION = 0.1
MIN_GAIN = 0.1

# The columns of `Embedder.of`.
WIDTHS = {"actions": SCORES, "states": 2 * FREQUENCIES, "endings": 2 * FREQUENCIES}
_EDGES = np.cumsum([0, *WIDTHS.values(), 2 * FREQUENCIES]).tolist()
COLUMNS = {name: slice(*_EDGES[at : at + 2]) for at, name in enumerate([*WIDTHS, "start"])}
SLOWING, DURATION = _EDGES[-1], _EDGES[-1] + 1


@dataclass(frozen=True, eq=False)
class Embedder:
    frequencies: np.ndarray
    scores: ActionScores

    def distance(self, view: str, difference: np.ndarray) -> float:
        """Between two groups' means. Scores are shrunk for their noise, which such means lack."""
        gains = self.scores.gains + MIN_GAIN if view == "actions" else 1
        return float(np.linalg.norm(difference / gains))

    def of(self, data: Trajectories) -> np.ndarray:
        """[episode, column]. Every step must have an action."""
        return map_episodes(data, lambda part, _: self.of_some(part, np.arange(part.episodes)))

    def of_some(
        self, data: Trajectories, episodes: np.ndarray, until: float = np.inf
    ) -> np.ndarray:
        """Of their first `until` active steps."""
        blocks = np.minimum(data.lengths[episodes], MAX_STEPS).cumsum() // BLOCK_ROWS
        parts = np.split(episodes, np.flatnonzero(np.diff(blocks)) + 1)
        return np.vstack([self._block(data, part, until) for part in parts])

    def _block(self, data: Trajectories, episodes: np.ndarray, until: float) -> np.ndarray:
        steps = Steps.of(data, episodes, MAX_STEPS)
        counts, moving = steps.counts, steps.motion()
        elapsed, edges = steps.elapsed(moving), np.append(0, counts.cumsum())
        durations = sums(moving, counts) * data.lengths[episodes] / counts
        early = elapsed * np.repeat(durations, counts) <= until
        early[edges[:-1]] = True

        def means(weights: np.ndarray) -> csr_array:
            shares = (weights / np.repeat(sums(weights, counts), counts)).astype(np.float32)
            return csr_array((shares, np.arange(len(shares)), edges))

        phases, speeds = steps.states @ self.frequencies, steps.speeds(steps.states)
        waves = np.hstack([np.cos(phases), np.sin(phases)]) / np.float32(FREQUENCIES**0.5)
        ending = 1.0 * (elapsed > 1 - ENDING)
        columns = (
            self.scores.of(steps, means(steps.decisions() * early)),
            means(moving * early) @ waves,
            means(ending) @ waves,
            waves[edges[:-1]],
            means(ending) @ speeds / (means(moving) @ speeds + 1e-12),
            durations,
        )
        return np.column_stack(columns).astype(np.float32)
