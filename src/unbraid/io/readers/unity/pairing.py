"""Which record holds the action that was taken on a record's observation."""

from math import prod

import numpy as np

from unbraid.io.readers.unity.records import Records

MAX_ROWS = 20_000
MAX_INPUTS = 512


def guessed_pairing(records: Records) -> tuple[str, str]:
    """And the reason.

    The recorder's marks come before the fit, which a velocity misleads: it shows the last action.
    """
    if np.isnan(records.actions[-1]).any():
        return "same", "the last record has no action"
    if not records.actions[np.append(True, records.done[:-1])].any():
        return "next", "each episode opens with the blank action that Unity's recorder writes"
    same, following = _unexplained(records)
    if same == following:
        return "next", "that is how Unity's recorder writes"
    return "same" if same < following else "next", (
        f"a linear fit explains {1 - same:.0%} of the same record's actions, and "
        f"{1 - following:.0%} of the next's"
    )


def _unexplained(records: Records) -> tuple[float, float]:
    rows = np.flatnonzero(~records.done[:-1] & ~records.done[1:])
    rows = rows[:: 1 + len(rows) // MAX_ROWS]
    small = [each for each in records.sensors if prod(each.shape[1:]) <= MAX_INPUTS]
    if not small or len(rows) < 2:
        return 1.0, 1.0
    states = np.hstack([each[rows].reshape(len(rows), -1) for each in small])[:, :MAX_INPUTS]
    states = states - states.mean(0, dtype=float)
    states /= states.std(0) + 1e-9
    ridge, first = states.T @ states + np.eye(states.shape[1]), records.engine.continuous

    def share(actions: np.ndarray) -> float:
        ids = [each[:, None] == np.unique(each) for each in actions[:, first:].T]
        targets = np.hstack([actions[:, :first], *ids], dtype=float)
        targets -= targets.mean(0)
        residuals = targets - states @ np.linalg.solve(ridge, states.T @ targets)
        return float((np.square(residuals).sum() + 1e-9) / (np.square(targets).sum() + 1e-9))

    return share(records.actions[rows]), share(records.actions[rows + 1])
