"""Steps joined to what followed them, for learners that bootstrap."""

import numpy as np
from scipy.signal import lfilter

from unbraid.data.trajectories import Trajectories


def discounted_sums(values: np.ndarray, lengths: np.ndarray, factor: float) -> np.ndarray:
    """`Σ_i factor^i · values[t + i]`, to the end of each step's own episode."""
    running = np.append(lfilter([1], [1, -factor], values[::-1])[::-1], 0)
    stops = np.repeat(lengths.cumsum(), lengths)
    return running[:-1] - factor ** (stops - np.arange(len(values))) * running[stops]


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
