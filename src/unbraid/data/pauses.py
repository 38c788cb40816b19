"""Finds the steps in which a player waits, and nothing happens until they move again."""

import numpy as np

from unbraid.data.chunks import map_steps
from unbraid.data.trajectories import Trajectories

STILL = 0.03  # A change of at most this fraction of the mean change counts as none.
SAMPLE_STEPS = 2**13


def consecutive_rows(data: Trajectories, rng: np.random.Generator) -> np.ndarray:
    """Samples steps that are followed by another in their episode, both with a known action."""
    rows = np.sort(rng.choice(data.steps - 1, min(SAMPLE_STEPS, data.steps - 1), replace=False))
    same_episode = data.episode_of(rows) == data.episode_of(rows + 1)
    return rows[same_episode & data.action_known[rows] & data.action_known[rows + 1]]


def find_pauses(data: Trajectories, rng: np.random.Generator) -> np.ndarray:
    """Flags the steps that hold an action and leave the state as it is, before it changes again.

    A greedy policy without memory that imitates these steps never leaves them.
    """
    if not len(rows := consecutive_rows(data, rng)):
        return np.zeros(data.steps, bool)

    def changes(log: Trajectories, rows: np.ndarray) -> list[np.ndarray]:
        following = np.minimum(rows + 1, log.steps - 1)
        actions = (log.action_space.as_vectors(log.encoded_actions(i)) for i in (following, rows))
        states = map(log.states, (following, rows))
        return [np.linalg.norm(np.subtract(*pair), axis=1) for pair in (states, actions)]

    max_move, max_turn = (STILL * change.mean() for change in changes(data, rows))

    def of_chunk(chunk: Trajectories, _: slice) -> np.ndarray:
        steps = np.arange(chunk.steps)
        (moves, turns), lasts = changes(chunk, steps), chunk.starts + chunk.lengths - 1
        moved, repeated = moves > max_move, turns <= max_turn
        moved[lasts] = repeated[lasts] = False
        last_move = np.maximum.reduceat(np.where(moved, steps, -1), chunk.starts)
        return ~moved & (repeated | np.roll(repeated, 1)) & (steps < chunk.per_step(last_move))

    return map_steps(data, of_chunk)
