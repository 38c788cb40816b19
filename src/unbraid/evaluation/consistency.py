"""Measures how well a policy predicts the recorded actions of its style."""

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.data.image_encoder import states_for
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Consistency
from unbraid.policy.policy import Policy


def greedy_actions(policy: Policy, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    """Returns encoded actions, clipped to the recorded range."""
    space, legal = data.action_space, data.legal_actions(rows)
    states = states_for(policy.normaliser, data, rows)
    actions = policy.network.act(space, states, legal, None)
    if continuous := list(space.continuous):
        actions[:, continuous] = actions[:, continuous].clip(*space.bounds)
    return actions


def consistency(
    space: ActionSpace,
    recorded: np.ndarray,
    greedy: np.ndarray,
    log_likelihoods: np.ndarray | None = None,
) -> Consistency:
    """The actions are encoded, so continuous columns are standardised over the whole log."""
    accuracy = explained = log_likelihood = None
    if discrete := list(space.discrete):
        accuracy = float((recorded[:, discrete] == greedy[:, discrete]).mean())
    log_scale = 0.0
    if continuous := list(space.continuous):
        (low, high), values = space.bounds, recorded[:, continuous].astype(float)
        error = ((values - greedy[:, continuous].clip(low, high)) ** 2).mean(0).sum()
        # The floor lets a constant action count as explained if it is predicted.
        explained = float(1 - error / max(values.var(0).sum(), 1e-3))
        # A density changes with its unit. The probability of being at a bound does not.
        scales = [column.scale for column in space.continuous.values()]
        log_scale = ((values > low) & (values < high)).mean(0) @ np.log(scales)
    if log_likelihoods is not None:
        log_likelihood = float(log_likelihoods.mean(dtype=float) - log_scale)
    return Consistency(accuracy, explained, log_likelihood)
