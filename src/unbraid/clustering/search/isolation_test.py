"""The test for many small groups: each is narrower than the space around it.

Four episodes a route are too few to show any one valley, so a whole level is tested at once.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from scipy.stats import t as student

from unbraid.clustering.geometry import MIN_UNITS

MAX_CLUMPS = 64
MAX_DIMENSIONS = 4
SIMULATIONS = 40
LARGEST_SIMULATION = 48  # A larger cloud has less isolation by chance.


class Clumps(NamedTuple):
    labels: np.ndarray
    isolation: float
    dimension: float


def tightest_clumps(points: np.ndarray) -> Clumps:
    """The most isolated level of Ward's hierarchy.

    Isolation is the mean log ratio of a point's nearest stranger to its farthest fellow, times the
    dimension, which makes it a ratio of volumes.
    """
    condensed = pdist(points)
    distances = squareform(condensed) + 1e-3 * condensed.mean() + 1e-12
    # The two-neighbour estimate (Facco et al., 2017), since a curve has gaps that a ball has not.
    nearest = np.sort(distances, 1)
    dimension = 1 / max(np.log(nearest[:, 2] / nearest[:, 1]).mean(), 1 / MAX_DIMENSIONS)

    def isolations(labels: np.ndarray) -> np.ndarray:
        same, sizes = labels[:, None] == labels, np.bincount(labels)
        ratios = np.where(same, distances.max(), distances).min(1) / (same * distances).max(1)
        return np.bincount(labels, np.log(ratios)) / sizes * (sizes >= MIN_UNITS)

    hierarchy = linkage(condensed, "ward")
    counts = range(2, min(len(points) // MIN_UNITS, MAX_CLUMPS) + 1)
    levels = (fcluster(hierarchy, count, "maxclust") - 1 for count in counts)
    labels = max(levels, key=lambda level: isolations(level)[level].mean())
    each = isolations(labels)
    # One tight cloud is far from any outliers, so no clump counts for more than the second best.
    return Clumps(labels, dimension * np.minimum(each, np.sort(each)[-2:][0]).mean(), dimension)


def clumps_p_value(found: Clumps) -> float:
    """The chance of as much isolation in a flat cloud of that dimension."""
    size = min(len(found.labels), LARGEST_SIMULATION)
    mean, std = _usual_isolation(size, max(int(found.dimension), 1))
    return float(student.sf(found.isolation, SIMULATIONS // 4, mean, std))


@cache
def _usual_isolation(units: int, dimensions: int) -> tuple[float, float]:
    clouds = np.random.default_rng(0).random((SIMULATIONS, units, dimensions))
    found = [tightest_clumps(cloud).isolation for cloud in clouds]
    return float(np.mean(found)), float(np.std(found))
