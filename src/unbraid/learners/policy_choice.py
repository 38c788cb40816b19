"""Chooses the kind of policy, by what the styles' clones fail to explain."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from unbraid.data.pauses import consecutive_rows, find_pauses
from unbraid.data.trajectories import Trajectories
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.policy import Policy

MAX_PERSISTENCE = 0.4
MAX_PAUSES = 0.1


def choose_policy(
    data: Trajectories, labels: np.ndarray, clones: Sequence[Policy], rng: np.random.Generator
) -> tuple[str, str]:
    """Returns a kind of policy, and a note that says why."""
    if not len(rows := consecutive_rows(data, rng)):
        return _noted("mlp", "no recorded action follows another")
    persistence = error_persistence(data, labels, clones, rows)
    pauses = find_pauses(data, rng)[rows].mean()
    evidence = f"{max(persistence, 0):.0%} of a clone's error carries over to the next step"
    if persistence > MAX_PERSISTENCE:
        reason = f"the players carry on with what they were doing ({evidence})"
    elif pauses > MAX_PAUSES:
        reason = f"the players wait in {pauses:.0%} of the steps, where an mlp could wait for ever"
    else:
        return _noted("mlp", f"the state explains the actions well enough ({evidence})")
    if data.action_space.discrete or _held_fraction(data, rows) > 0.5:
        return _noted("recurrent", f"{reason}, and they hold their actions")
    return _noted("flow", f"{reason}, and their actions are continuous")


def _noted(kind: str, reason: str) -> tuple[str, str]:
    return kind, f"The policies are of the kind {kind}, because {reason}. Override with --policy."


def error_persistence(
    data: Trajectories, labels: np.ndarray, clones: Sequence[Policy], rows: np.ndarray
) -> float:
    """Returns the correlation of the clones' errors at `rows` and at the steps after them.

    It is near 0 for a program that reacts to the state alone, however noisy its actions are. A
    program without noise leaves errors that are smooth but tiny. So errors count for less if they
    are smaller than the change in the action from step to step.
    """
    styles, total = labels[data.episode_of(rows)], 0.0
    for style in np.unique(styles):
        own = rows[styles == style]
        actions = [data.action_space.as_vectors(data.encoded_actions(i)) for i in (own, own + 1)]
        errors = np.subtract(actions, [_expected(clones[style], data, i) for i in (own, own + 1)])
        now, later = errors - errors.mean((0, 1))
        scale = max(np.sum(now**2 + later**2), np.sum(np.subtract(*actions) ** 2), 1e-30) / 2
        total += len(own) * np.sum(now * later) / scale
    return float(total / len(rows))


def _expected(clone: Policy, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    space, outputs = data.action_space, clone.network.distribution(data.states(rows))
    mean, _, logits = split_outputs(space, masked(space, outputs, data.legal_actions(rows)))
    expected = [mean.clip(*space.bounds) if space.continuous else mean]
    expected += [softmax(scores, axis=1) for scores in logits]
    return np.hstack(expected)


def _held_fraction(data: Trajectories, rows: np.ndarray) -> float:
    """Returns the fraction of new actions that are repeated exactly in the next step."""
    before, now, later = (data.encoded_actions(np.maximum(rows + lag, 0)) for lag in (-1, 0, 1))
    is_new = (before != now).any(1)
    return float((now == later).all(1)[is_new].mean()) if is_new.any() else 1.0
