"""Decides whether two estimates of a return can be trusted, and with what interval.

Errors are fractions of the *range* of the log's returns, which is extended to include zero. The
constants were chosen on half of the tasks of the benchmark `intervals`.
"""

from typing import NamedTuple

import numpy as np

from unbraid.evaluation.findings import Estimate, Obstacle
from unbraid.evaluation.off_policy.fitted_returns import FittedReturn
from unbraid.evaluation.off_policy.model_rollouts import Rollouts
from unbraid.evaluation.statistics import interval

MAX_RETURN_ERROR = 0.15
MAX_LENGTH_ERROR = 0.3  # A fraction of the recorded length.
MAX_OUTSIDE = 0.25
MAX_STRAYED = 0.25
MAX_UNFINISHED = 0.1
MAX_INTERVAL = 0.25
MIN_INTERVAL = 0.02
DISAGREEMENT_WEIGHT = 1 / 3


class Recorded(NamedTuple):
    """What the log says about one style."""

    returns: np.ndarray
    mean_length: float
    return_range: float
    shows_time_limit: bool

    def error_of(self, mean_return: float) -> float:
        return abs(mean_return - float(self.returns.mean()))

    def matches(self, mean_return: float, mean_length: float, tolerance: float = 1.0) -> bool:
        return (
            self.error_of(mean_return) <= tolerance * MAX_RETURN_ERROR * self.return_range
            and abs(mean_length / self.mean_length - 1) <= tolerance * MAX_LENGTH_ERROR
        )


class Evidence(NamedTuple):
    """Both methods' results for one policy."""

    fitted: FittedReturn
    rollouts: Rollouts


def checked_estimate(
    recorded: Recorded, clone: Evidence, policy: Evidence, keeps_to_style: bool
) -> Estimate:
    """`clone` is the sampled clone, whose true return should be close to the recorded one."""
    fitted, rollouts = policy
    if not recorded.matches(clone.rollouts.mean_return, clone.rollouts.mean_length):
        return unchecked_estimate(fitted, "model fails")
    spread = 2 * float(rollouts.returns.mean(1).std(ddof=1))
    errors = (
        spread,
        interval(rollouts.returns.ravel()) or 0.0,
        interval(recorded.returns) or 0.0,
        recorded.error_of(clone.rollouts.mean_return),
    )
    random_error = max(float(np.linalg.norm(errors)), MIN_INTERVAL * recorded.return_range)
    disagreement = DISAGREEMENT_WEIGHT * abs(fitted.mean_return - rollouts.mean_return)
    too_wide = random_error + disagreement > MAX_INTERVAL * recorded.return_range
    failures: dict[Obstacle, bool] = {
        "fitted Q fails": not recorded.matches(clone.fitted.mean_return, clone.fitted.mean_length),
        "new actions": keeps_to_style and fitted.outside > MAX_OUTSIDE,
        "new states": rollouts.strayed > MAX_STRAYED,
        "no time limit": rollouts.unfinished > MAX_UNFINISHED and not recorded.shows_time_limit,
        "methods disagree": too_wide and disagreement > random_error,
        "imprecise": too_wide,
    }
    return Estimate(
        rollouts.mean_return,
        random_error + disagreement,
        rollouts.mean_length,
        fitted.outside,
        fitted.leaves_data,
        cannot_tell=next((obstacle for obstacle, fails in failures.items() if fails), None),
        stalls=rollouts.stalled,
    )


def unchecked_estimate(fitted: FittedReturn, obstacle: Obstacle) -> Estimate:
    value, length, outside, leaves_data = fitted
    return Estimate(value, None, length, outside, leaves_data, obstacle)


def uncensored_length(lengths: np.ndarray, terminated: np.ndarray, horizon: int) -> float:
    """Returns the mean length if no episode were truncated before `horizon` (Kaplan-Meier)."""
    ends = np.bincount(lengths - 1, minlength=horizon)
    running = np.maximum(ends[::-1].cumsum()[::-1], 1)
    survival = np.cumprod(1 - np.bincount(lengths - 1, terminated, horizon) / running)
    return float(1 + survival[:-1].sum())
