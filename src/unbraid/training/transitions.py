"""Batches that look beyond one step: n-step transitions, and sequences of steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from unbraid.data.trajectories import Trajectories


class Lookahead(NamedTuple):
    """N-step transitions, as row numbers. A TD target is `rewards + discounts · V(next_rows)`.

    The rows are those of `all_states`, so row `data.steps + e` is the final state of episode `e`.
    """

    rows: np.ndarray
    next_rows: np.ndarray
    rewards: np.ndarray  # Discounted and summed. They are zeros if the log has none.
    discounts: np.ndarray  # Zero after a terminal state.

    @classmethod
    def of(cls, data: Trajectories, rows: Any, discount: float, n_step: int = 1) -> "Lookahead":
        """Looks `n_step` steps ahead, or to the end of the episode if that comes first."""
        episodes, rewards = data.episode_of(rows), np.zeros(len(rows))
        left = data.starts[episodes] + data.lengths[episodes] - rows
        for offset in range(n_step if data.has_rewards else 0):
            inside = offset < left
            rewards += inside * discount**offset * data.step_rewards(rows + offset * inside)
        next_rows = np.where(left > n_step, rows + n_step, data.steps + episodes)
        discounts = discount ** np.minimum(left, n_step)
        discounts *= (left > n_step) | ~data.terminated[episodes]
        return cls(rows, next_rows, rewards.astype(np.float32), discounts.astype(np.float32))

    def td_error(self, values: np.ndarray) -> float:
        """The root mean square of the temporal-difference errors of `values`."""
        errors = self.rewards + self.discounts * values[self.next_rows] - values[self.rows]
        return float(np.sqrt(np.mean(errors**2, dtype=float)))


def all_states(data: Trajectories) -> np.ndarray:
    """Returns each step's state, followed by each episode's final state."""
    return np.vstack([data.states(), data.final_states()])


class Transitions(NamedTuple):
    """A batch of transitions. A TD target is `rewards + discounts · V(next_states)`."""

    states: np.ndarray
    actions: np.ndarray
    legal: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_states: np.ndarray
    next_legal: np.ndarray  # A final state has the legal actions of the step before it.

    @classmethod
    def of(cls, data: Trajectories, rows: Any, discount: float, n_step: int = 1) -> "Transitions":
        ahead, episodes = Lookahead.of(data, rows, discount, n_step), data.episode_of(rows)
        final = ahead.next_rows >= data.steps
        last_rows = data.starts[episodes] + data.lengths[episodes] - 1
        reached = np.where(final, last_rows, ahead.next_rows)
        next_states = data.states(reached)
        next_states[final] = data.final_states(episodes[final])
        next_legal = data.legal_actions(reached + (final & data.continues[episodes]))
        # A step without an action may have been recorded with no legal action.
        next_legal |= ~next_legal.any(1, keepdims=True)
        now = data.states(rows), data.encoded_actions(rows), data.legal_actions(rows)
        return cls(*now, ahead.rewards, ahead.discounts, next_states, next_legal)


def sequences(
    data: Trajectories, rows: np.ndarray, length: int, batch_at: Callable[[np.ndarray], Any]
) -> tuple[Any, np.ndarray]:
    """Applies `batch_at` to the `length` steps from each row on, with the axes [row, time, ...].

    A sequence is padded by repeating the last step of its episode. The second result flags the
    steps that are not padding, and whose action is known.
    """
    steps, counted = data.windows(rows, np.arange(length))
    batch = jax.tree.map(lambda x: x.reshape(*steps.shape, *x.shape[1:]), batch_at(steps.ravel()))
    return batch, counted
