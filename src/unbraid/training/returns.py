"""Steps joined to what followed them, for learners that bootstrap."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from unbraid.data.trajectories import Trajectories


def discounted_sums(values: np.ndarray, lengths: np.ndarray, factor: float) -> np.ndarray:
    """`Σ_i factor^i · values[t + i]`, to the end of each step's own episode."""
    running = np.append(lfilter([1], [1, -factor], values[::-1])[::-1], 0)
    stops = np.repeat(lengths.cumsum(), lengths)
    return running[:-1] - factor ** (stops - np.arange(len(values))) * running[stops]


def all_states(data: Trajectories) -> np.ndarray:
    """Standardised: each step's state, and then each episode's final one."""
    return np.vstack([data.states(), data.final_states()])


def monte_carlo_returns(data: Trajectories, discount: float) -> np.ndarray:
    """Each step's whole return, as if an episode that was cut short went on at its own rate."""
    rewards = data.step_rewards().copy()
    rates = ~data.terminated * np.asarray(data.returns) / data.lengths
    rewards[data.lengths.cumsum() - 1] += discount * rates / (1 - discount)
    return discounted_sums(rewards, data.lengths, discount)


def return_scale(returns: np.ndarray) -> float:
    """Their deviation, but never so little that rounding would pass for a difference."""
    return max(float(returns.std()), 1e-3 * float(np.abs(returns).mean())) or 1.0


def return_range(data: Trajectories, discount: float) -> tuple[float, float]:
    """The least and the most that any policy could earn, ending at once or never."""
    low, high = float(data.step_rewards().min()), float(data.step_rewards().max())
    return min(low, low / (1 - discount)), max(high, high / (1 - discount))


class Transitions(NamedTuple):
    """A step's value is `rewards + discounts · value(following)`. Places are in `all_states`."""

    places: np.ndarray
    following: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray

    @classmethod
    def of(cls, data: Trajectories, discount: float, n_step: int = 1) -> "Transitions":
        """`n_step` steps on, or to the episode's end."""
        places = np.arange(data.steps, dtype=np.int32)
        owners = data.per_step(np.arange(data.episodes))
        left = data.lengths.cumsum()[owners] - places
        inside, discounts = left > n_step, discount ** np.minimum(left, n_step)
        following = np.where(inside, places + n_step, data.steps + owners).astype(np.int32)
        totals = discounted_sums(data.step_rewards(), data.lengths, discount)
        rewards = totals - discounts * np.append(totals, np.zeros(data.episodes))[following]
        discounts *= inside | ~data.terminated[owners]
        return cls(places, following, rewards.astype(np.float32), discounts.astype(np.float32))

    def error_of(self, values: np.ndarray) -> float:
        """The root mean square of the temporal differences of each state's value."""
        differences = self.rewards + self.discounts * values[self.following] - values[self.places]
        return float(np.sqrt(np.mean(differences**2, dtype=float)))
