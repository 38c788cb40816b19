"""Chooses the kind of policy, by what the state alone fails to say about the actions."""

import numpy as np

from unbraid.data.chunks import subsample
from unbraid.data.pauses import consecutive_rows, find_pauses
from unbraid.data.trajectories import Trajectories

MAX_PERSISTENCE = 0.25
MAX_PAUSES = 0.1
SAMPLE_STEPS = 2**15
FOLDS = 4
FEATURES = 256
RIDGES = 10.0 ** np.arange(-4, 2)


def choose_policy(
    data: Trajectories, labels: np.ndarray, rng: np.random.Generator
) -> tuple[str, str]:
    """Returns a kind of policy, and a note that says why."""
    if not len(rows := consecutive_rows(data, rng)):
        return _noted("mlp", "no recorded action follows another")
    persistence = error_persistence(data, labels, rows, rng)
    sample, _ = subsample(data, min(SAMPLE_STEPS, data.chunk_rows), np.zeros_like(labels), rng)
    pauses = find_pauses(sample, rng)[sample.action_known].mean()
    evidence = (
        f"{max(persistence, 0):.0%} of what the state leaves unexplained lasts to the next step"
    )
    if persistence - 2 / len(rows) ** 0.5 > MAX_PERSISTENCE:  # That is two standard errors.
        reason = f"the players carry on with what they were doing ({evidence})"
    elif pauses > MAX_PAUSES:
        reason = f"the players wait in {pauses:.0%} of the steps, where an mlp could wait for ever"
    else:
        return _noted("mlp", f"the players show little sign of memory ({evidence})")
    if data.action_space.discrete or _held_fraction(data, rows) > 0.5:
        return _noted("recurrent", f"{reason}, and they hold their actions")
    return _noted("flow", f"{reason}, and their actions are continuous")


def _noted(kind: str, reason: str) -> tuple[str, str]:
    return kind, f"The policies are of the kind {kind}, because {reason}. Override with --policy."


def error_persistence(
    data: Trajectories, labels: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> float:
    """Returns the correlation of a regression's errors at `rows` and at the steps after them.

    It is near 0 for a program that reacts to the state alone, however noisy its actions are. A
    program without noise leaves errors that are smooth but tiny. So errors count for less if they
    are smaller than the change in the action from step to step.
    """
    styles, total = labels[data.episode_of(rows)], 0.0
    weights = rng.normal(0, data.state_size**-0.5, (data.state_size, FEATURES))
    biases = rng.normal(size=FEATURES)
    for style in np.unique(styles):
        pairs = (rows[styles == style, None] + [0, 1]).ravel()
        linear = data.states(pairs) @ weights
        features = np.hstack([linear[:, : data.state_size], np.maximum(linear + biases, 0)])
        actions = data.action_space.as_vectors(data.encoded_actions(pairs))
        if actions.shape[1] > FEATURES:  # A random projection keeps the sums of products below.
            actions = actions @ rng.normal(size=(actions.shape[1], FEATURES)).astype(np.float32)
        errors = _held_out_errors(features - features.mean(0), actions - actions.mean(0))
        scale = max(np.sum(errors**2), np.sum((actions[::2] - actions[1::2]) ** 2), 1e-30)
        total += len(pairs) * np.sum(errors[::2] * errors[1::2]) / scale
    return float(total / len(rows))


def _held_out_errors(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Cross-validates ridge regression on consecutive blocks. A clone would recall a small log."""
    errors = np.empty((len(RIDGES), *targets.shape))
    gram, products = features.T @ features, features.T @ targets
    for fold in np.array_split(np.arange(len(targets)), FOLDS):
        own = features[fold]
        values, axes = np.linalg.eigh(gram - own.T @ own)
        rotated, projected = own @ axes, axes.T @ (products - own.T @ targets[fold])
        for index, ridge in enumerate(RIDGES * len(targets)):
            errors[index, fold] = targets[fold] - rotated @ (projected / (values + ridge)[:, None])
    return errors[np.sum(errors**2, (1, 2)).argmin()]


def _held_fraction(data: Trajectories, rows: np.ndarray) -> float:
    """Returns the fraction of new actions that are repeated exactly in the next step."""
    before, now, later = (data.encoded_actions(np.maximum(rows + lag, 0)) for lag in (-1, 0, 1))
    is_new = (before != now).any(1)
    return float((now == later).all(1)[is_new].mean()) if is_new.any() else 1.0
