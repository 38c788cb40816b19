"""Discounted returns, and their scale and range."""

import numpy as np
from scipy.signal import lfilter

from unbraid.data.trajectories import Trajectories


def discounted_sums(values: np.ndarray, lengths: np.ndarray, factor: float) -> np.ndarray:
    """Returns `Σ_i factor^i · values[t + i]`, summed to the end of each step's episode."""
    running = np.append(lfilter([1], [1, -factor], values[::-1])[::-1], 0)
    stops = np.repeat(lengths.cumsum(), lengths)
    return running[:-1] - factor ** (stops - np.arange(len(values))) * running[stops]


def monte_carlo_returns(data: Trajectories, discount: float) -> np.ndarray:
    """Returns each step's return. A truncated episode is extended with its mean reward."""
    rewards = data.step_rewards().copy()
    mean_rewards = ~data.terminated * np.asarray(data.returns) / data.lengths
    rewards[data.lengths.cumsum() - 1] += discount * mean_rewards / (1 - discount)
    return discounted_sums(rewards, data.lengths, discount)


def return_scale(returns: np.ndarray) -> float:
    """Returns the standard deviation, with a floor that is well above rounding errors."""
    return max(float(returns.std()), 1e-3 * float(np.abs(returns).mean())) or 1.0


def return_range(data: Trajectories, discount: float) -> tuple[float, float]:
    """Returns the lowest and highest possible returns. An episode may end at once, or never."""
    low, high = float(data.step_rewards().min()), float(data.step_rewards().max())
    return min(low, low / (1 - discount)), max(high, high / (1 - discount))
