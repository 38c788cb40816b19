"""The test for two large groups: along some direction, few points lie between them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlogy

from unbraid.clustering.geometry import MIN_UNITS, whitened

STARTS = 24
ROUNDS = 20
EDGES = 12  # Tried for the valley and for each peak.
NARROWEST = 0.05  # Of the distance between the sides. Else tied values would be endless peaks.
SIMULATIONS = 16
LARGEST_SIMULATION = 256


class Valley(NamedTuple):
    sides: np.ndarray  # True and False.
    evidence: float


Evidence = Callable[[np.ndarray, np.ndarray], float]  # From scores, and the side of each.


def deepest_valley(points: np.ndarray, evidence: Evidence, rng: np.random.Generator) -> Valley:
    """`points` are whitened."""
    sides = _two_gaussians(points, rng)
    scores = points @ (points.T @ (sides - sides.mean(0)))
    tried = [
        Valley(
            side,
            evidence(score, side) if MIN_UNITS <= side.sum() <= len(side) - MIN_UNITS else 0.0,
        )
        for side, score in zip(sides.T, scores.T, strict=True)
    ]
    return max(tried, key=lambda each: each.evidence)


def valley_p_value(found: float, evidence: Evidence, units: int, dimensions: int) -> float:
    """The chance of finding as much in a single cloud, where the same search is made."""
    size = min(2 ** int(np.ceil(np.log2(units))), LARGEST_SIMULATION)
    # The largest of many log-likelihood ratios has a Gumbel law, with a scale of 1.
    excess = found - _usual_evidence(evidence, size, dimensions) + np.euler_gamma
    return float(-np.expm1(-np.exp(-excess))) if found else 1.0


def saddle_evidence(scores: np.ndarray, sides: np.ndarray) -> float:
    """For groups that overlap: the middle holds fewer than the geometric mean of the two centres.

    No log-concave cloud does that, be it flat, bell-shaped or skewed (Walther, 2002). A heavy tail
    does, so the sides must be about as wide as each other, and each as dense as the middle.
    """
    low, high = (np.quantile(scores[side], (0.25, 0.5, 0.75)) for side in (~sides, sides))
    edges = low[1] + (high[1] - low[1]) * np.array([-1, 1, 2, 4, 5, 7]) / 6
    left, middle, right = np.diff(np.searchsorted(np.sort(scores), edges))[::2]
    widths = low[2] - low[0], high[2] - high[0]
    if (
        max(widths) > 3 * min(widths)
        or not middle < min(left, right) / 0.8
        or middle**2 >= left * right
    ):
        return 0.0
    # Under the null, the likeliest means move this much from each centre to the middle.
    linear = 4 * middle + left + right
    moved = (np.sqrt(linear**2 + 12 * (left * right - middle**2)) - linear) / 6
    counts = np.array([left, middle, right])
    return float(xlogy(counts, counts / (counts + moved * np.array([-1, 2, -1]))).sum())


def deep_valley_evidence(scores: np.ndarray, sides: np.ndarray) -> float:
    """Kernel features bend a continuum into an arc, whose shadow has a shallow valley."""
    return valley_evidence(scores, sides, depth=0.5)


def gap_evidence(scores: np.ndarray, sides: np.ndarray) -> float:
    """Luck also sends episodes different ways, but it leaves many on the way between."""
    return valley_evidence(scores, sides, depth=0.2)


def valley_evidence(scores: np.ndarray, sides: np.ndarray, depth: float = 1.0) -> float:
    """The log-likelihood ratio that an interval is sparser than one on either side of it."""
    ordered, low = np.sort(scores), int((~sides).sum())
    floor = NARROWEST * (np.median(ordered[low:]) - np.median(ordered[:low])) + 1e-12
    left, right = low - _ranks(low), low - 1 + _ranks(len(sides) - low)
    inside = right - left[:, None] - 1
    width = ordered[right] - ordered[left, None]

    def against(counts: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """[left edge, right edge, far edge of the peak], with the best far edge taken."""
        few, room = inside[..., None], depth * width[..., None]
        expected, total = room / (room + np.abs(widths) + floor), few + counts.clip(0)
        share = np.minimum(few / np.maximum(total, 1), expected)
        ratios = xlogy(few, share / (expected + 1e-12) + 1e-12)
        return (ratios + (total - few) * np.log((1 - share) / (1 - expected))).max(2)

    lower = against((left[:, None] - left)[:, None], (ordered[left, None] - ordered[left])[:, None])
    upper = against((right - right[:, None])[None], (ordered[right] - ordered[right, None])[None])
    return float(np.minimum(lower, upper).max())


@cache
def _ranks(count: int) -> np.ndarray:
    """From 1 to `count`, both near 1 and evenly spread."""
    spreads = (np.geomspace(1, count, EDGES // 2), np.linspace(1, count, EDGES // 2 + 2))
    return np.unique(np.concatenate(spreads).round().astype(int))


def _two_gaussians(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[point, try]: the distinct sides that EM with a shared covariance finds from many starts."""
    count, size = points.shape
    # A far point starts a rare style, and a principal component an even or an uneven split.
    reach = (points**2).sum(1) + 1e-9
    seeds = points[rng.choice(count, STARTS, p=reach / reach.sum())]
    scores = points @ np.vstack([seeds, np.repeat(np.eye(size), 3, 0)]).T
    shares = np.append(np.resize((0.5, 0.8, 0.95), STARTS), np.tile((0.15, 0.5, 0.85), size))
    cuts = np.sort(scores, 0)[(shares * (count - 1)).astype(int), np.arange(len(shares))]
    posterior = 1.0 * (scores > cuts)
    for _ in range(ROUNDS):
        share = posterior.mean(0).clip(1 / count, 1 - 1 / count)
        apart = points.T @ posterior / (count * share * (1 - share))
        squares = (apart**2).sum(0)
        within = np.maximum(1 - share * (1 - share) * squares, 1e-3)
        odds = (points @ apart - (0.5 - share) * squares) / within + np.log(share / (1 - share))
        posterior = expit(odds)
    sides = posterior > 0.5
    distinct = {(side ^ side[0]).tobytes(): at for at, side in enumerate(sides.T)}
    return sides[:, list(distinct.values())]


@cache
def _usual_evidence(evidence: Evidence, units: int, dimensions: int) -> float:
    """The mean in a simulated cloud that is flat one way, as an even spread of skill is.

    Of all clouds with one peak, a flat one has the deepest valleys by chance.
    """
    rng, found = np.random.default_rng(0), []
    for _ in range(SIMULATIONS):
        cloud = rng.normal(size=(units, dimensions))
        cloud[:, 0] = 4 * rng.random(units)
        found.append(deepest_valley(whitened(cloud, dimensions), evidence, rng).evidence)
    return float(np.mean(found))
