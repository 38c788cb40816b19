"""Fitted Q evaluation on fixed features, from sums over the steps. See docs/evaluation.md.

With state features ψ and action features χ, a step's *outcome* is its reward and `ψ(s') − ψ(s)`.
Least squares on χ predict how the outcome changes if the policy's action replaces the recorded one.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

TD_LAMBDA = 0.98
N_ITER = 6  # More iterations would compound the errors of the features.
DAMPING = 0.5
KNEE = 0.7
EFFECT_RIDGE = 1e-4
VALUE_RIDGE = 1e-5


class Sums(NamedTuple):
    """Sums over steps. `z` is the eligibility trace of ψ, and `c` is χ and ψ side by side."""

    steps: np.ndarray
    gram: np.ndarray  # c × c
    fit: np.ndarray  # c × outcome
    # A truncated episode's last step fits only the reward, since its action did not cause the end.
    truncated_gram: np.ndarray  # c × c
    truncated_fit: np.ndarray  # c × reward
    traces: np.ndarray  # z
    traced_outcomes: np.ndarray  # z × outcome
    shifts: np.ndarray  # [policy]: χ(s, π(s)) − χ(s, a)
    traced_shifts: np.ndarray  # [policy]: z × shift

    @classmethod
    def total(cls, parts: list["Sums"]) -> "Sums":
        return cls(*(np.sum(arrays, 0) for arrays in zip(*parts, strict=True)))


def eligibility_traces(features: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Returns `Σ_i λ^i · features[t − i]`, back to the last row that `firsts` flags, or row 0."""
    running = lfilter([1], [1, -TD_LAMBDA], features, axis=0)
    rows = np.arange(len(features))
    starts = np.maximum.accumulate(np.where(firsts, rows, 0))
    carried = np.where(starts > 0, TD_LAMBDA ** (rows - starts + 1), 0)
    return (running - carried[:, None] * running[starts - 1]).astype(np.float32)


def gains(sums: Sums) -> np.ndarray:
    """Returns `Σ_t Q(s_t, π(s_t)) − Q(s_t, a_t)`, as [policy, return or length].

    By the performance difference lemma, that is what the policy adds to the recorded episodes.
    """
    ridge = (EFFECT_RIDGE * sums.steps + 1) * np.eye(len(sums.gram))
    effects = np.linalg.solve(sums.gram + ridge, sums.fit)
    gram = sums.gram + sums.truncated_gram + ridge
    effects[:, 0] = np.linalg.solve(gram, sums.fit[:, 0] + sums.truncated_fit)
    effects = effects[: sums.shifts.shape[1]]
    system = VALUE_RIDGE * sums.steps * np.eye(len(sums.traces)) - sums.traced_outcomes[:, 1:]
    inverse = np.linalg.pinv(system)
    # The recorded behaviour's values: one for the rewards, and one for a reward of 1 at every step.
    recorded = inverse @ np.column_stack([sums.traced_outcomes[:, 0], sums.traces])
    results = []
    for shift, traced in zip(sums.shifts @ effects, sums.traced_shifts @ effects, strict=True):
        values, correction = recorded, inverse @ traced
        for _ in range(N_ITER):
            fitted = recorded + correction @ np.vstack([[1, 0], values])
            values = values + DAMPING * (fitted - values)
        results.append(shift @ np.vstack([[1, 0], values]))
    return np.array(results)


def cap_length(length: float, recorded: float, longest: float) -> float:
    """Caps an estimated length smoothly at `longest`, because linear values have no time limit."""
    knee = recorded + KNEE * (longest - recorded)
    if length <= knee:
        return length
    return longest - (longest - knee) ** 2 / (length - 2 * knee + longest)
