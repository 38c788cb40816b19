"""Fitted Q evaluation on fixed features, from sums over the steps. Method: docs/evaluation.md.

With state features ψ and action features χ, a step's *outcome* is its reward and `ψ(s') − ψ(s)`.
Least squares on χ tell how the outcome changes when the policy's action replaces the recorded one.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

TRACE = 0.98
# Each round carries the policy's changes through one more of its own changes. Errors compound too.
ROUNDS = 6
DAMPING = 0.5
KNEE = 0.7
EFFECT_RIDGE = 1e-4
VALUE_RIDGE = 1e-5


class Sums(NamedTuple):
    """Over some steps. `z` is the trace of ψ, and `c` is χ and ψ side by side."""

    steps: np.ndarray
    gram: np.ndarray  # c × c
    fit: np.ndarray  # c × outcome
    # The last steps before time-outs. Their actions earn the reward, but do not bring on the end.
    cut_gram: np.ndarray  # c × c
    cut_fit: np.ndarray  # c × reward
    traces: np.ndarray  # z
    traced_outcomes: np.ndarray  # z × outcome
    shifts: np.ndarray  # [policy]: χ(s, π(s)) − χ(s, a)
    traced_shifts: np.ndarray  # [policy]: z × that

    @classmethod
    def total(cls, parts: list["Sums"]) -> "Sums":
        return cls(*(np.sum(each, 0) for each in zip(*parts, strict=True)))


def traces_of(features: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """`Σ_i TRACE^i · features[t − i]`, back to the last row where `firsts` is true, or row 0."""
    running = lfilter([1], [1, -TRACE], features, axis=0)
    places = np.arange(len(features))
    begun = np.maximum.accumulate(np.where(firsts, places, 0))
    carried = np.where(begun > 0, TRACE ** (places - begun + 1), 0)
    return (running - carried[:, None] * running[begun - 1]).astype(np.float32)


def gains(sums: Sums) -> np.ndarray:
    """[policy, return or length]: `Σ_t Q(s_t, π(s_t)) − Q(s_t, a_t)` over the summed steps.

    By the performance difference lemma, that is what the policy adds to the recorded episodes.
    """
    ridge = (EFFECT_RIDGE * sums.steps + 1) * np.eye(len(sums.gram))
    effects = np.linalg.solve(sums.gram + ridge, sums.fit)
    whole = sums.gram + sums.cut_gram + ridge
    effects[:, 0] = np.linalg.solve(whole, sums.fit[:, 0] + sums.cut_fit)
    effects = effects[: sums.shifts.shape[1]]
    system = VALUE_RIDGE * sums.steps * np.eye(len(sums.traces)) - sums.traced_outcomes[:, 1:]
    inverse = np.linalg.pinv(system)
    # The recorded player's values, of the rewards and of a reward of 1 at every step.
    recorded = inverse @ np.column_stack([sums.traced_outcomes[:, 0], sums.traces])
    results = []
    for shift, traced in zip(sums.shifts @ effects, sums.traced_shifts @ effects, strict=True):
        values, pull = recorded, inverse @ traced
        for _ in range(ROUNDS):
            fitted = recorded + pull @ np.vstack([[1, 0], values])
            values = values + DAMPING * (fitted - values)
        results.append(shift @ np.vstack([[1, 0], values]))
    return np.array(results)


def within_horizon(length: float, recorded: float, longest: float) -> float:
    """Linear values know no time limit. A length that nears it is bent to stay below it."""
    knee = recorded + KNEE * (longest - recorded)
    if length <= knee:
        return length
    return longest - (longest - knee) ** 2 / (length - 2 * knee + longest)
