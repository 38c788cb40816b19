"""What a log says about how far an actor may go from its actions, and how far ahead it must see."""

from typing import NamedTuple

import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.learners.advantage import rewards_differ
from unbraid.policy.head import split_outputs
from unbraid.policy.layers import Layers, apply_layers

SAMPLE_ROWS = 4096
# Uniform actions have a width near 1, and trained agents have from 0.2 to 0.55.
MIN_WIDTH = 0.625
STEPS_PER_COLUMN = 2000  # The critics need this many recorded steps for each of their inputs.


class Reach(NamedTuple):
    width: float  # The fraction of the actions' range that the best style tries in one state.
    wide: bool  # Whether a critic can learn the value of almost any action.
    far_sighted: bool  # Whether an action's worth may show only much later.

    @classmethod
    def of(cls, data: Trajectories, rows: np.ndarray, policy: Layers) -> "Reach":
        """`rows` are the steps of the best style, and `policy` is its Gaussian policy."""
        space, states = data.action_space, data.states(rows[:: 1 + len(rows) // SAMPLE_ROWS])
        mean, log_std, _ = split_outputs(space, apply_layers(policy, states))
        ends = ((mean + z * np.exp(log_std)).clip(*space.bounds) for z in (-2, 2))
        low, high = map(space.to_unit, ends)
        width = float((high - low).sum(1).mean() / (2 * varying_columns(data)))
        enough = data.action_known.sum() >= STEPS_PER_COLUMN * input_columns(data)
        rewards = data.step_rewards()
        sparse = (rewards == np.median(rewards)).mean() > 0.5
        wide = width > MIN_WIDTH and enough and rewards_differ(data)
        return cls(width, bool(wide), bool(sparse or data.terminated.any()))


def varying_columns(data: Trajectories) -> int:
    return max(int(np.less(*data.action_space.bounds).sum()), 1)


def input_columns(data: Trajectories) -> int:
    return data.state_size + varying_columns(data)
