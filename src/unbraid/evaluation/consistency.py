"""How well a policy foresees the recorded actions of its style."""

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.data.image_states import states_for
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Consistency
from unbraid.policy.policy import Policy


def greedy_actions(policy: Policy, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    """Encoded, and within the recorded range."""
    space, legal = data.action_space, data.legal_actions(rows)
    states = states_for(policy.normaliser, data, rows)
    memory = np.zeros((len(rows), policy.network.memory_size), np.float32)
    actions, _ = policy.network.step(space, states, memory, legal, None)
    if ranges := list(space.continuous):
        actions[:, ranges] = actions[:, ranges].clip(*space.bounds)
    return actions


def consistency(
    space: ActionSpace,
    recorded: np.ndarray,
    likeliest: np.ndarray,
    log_likelihoods: np.ndarray | None = None,
) -> Consistency:
    """Actions are encoded, so each continuous column counts by its deviation in the whole log."""
    choices, ranges = list(space.discrete), list(space.continuous)
    accuracy = explained = log_likelihood = None
    if choices:
        accuracy = float((recorded[:, choices] == likeliest[:, choices]).mean())
    units = 0.0
    if ranges:
        (low, high), values = space.bounds, recorded[:, ranges].astype(float)
        error = ((values - likeliest[:, ranges].clip(low, high)) ** 2).mean(0).sum()
        # A style that always does the same has no variance, and is explained if it is foreseen.
        explained = float(1 - error / max(values.var(0).sum(), 1e-3))
        # A density changes with its unit. The probability of being at a bound does not.
        scales = [each.scale for each in space.continuous.values()]
        units = ((values > low) & (values < high)).mean(0) @ np.log(scales)
    if log_likelihoods is not None:
        log_likelihood = float(log_likelihoods.mean(dtype=float) - units)
    return Consistency(accuracy, explained, log_likelihood)
