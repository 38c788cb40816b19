"""The isolation test: many small clusters are each narrower than the space around them.

Such clusters are too small to show any single valley, so they are all tested at once.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from scipy.stats import t as student

from unbraid.clustering.geometry import MIN_UNITS

MAX_CLUSTERS = 64
MAX_DIMENSIONS = 4
SIMULATIONS = 40
LARGEST_SIMULATION = 48  # More points have less isolation by chance.


class Clusters(NamedTuple):
    labels: np.ndarray
    isolation: float
    dimension: float


def isolated_clusters(points: np.ndarray) -> Clusters:
    """Returns the most isolated level of Ward's hierarchy.

    A point's isolation is the log ratio of two distances: to the nearest point outside its cluster,
    and to the farthest point inside. Multiplying by the dimension makes it a ratio of volumes.
    """
    condensed = pdist(points)
    distances = squareform(condensed) + 1e-3 * condensed.mean() + 1e-12
    # A curve has larger gaps than a ball, so the dimension is estimated (Facco et al., 2017).
    nearest = np.sort(distances, 1)
    dimension = 1 / max(np.log(nearest[:, 2] / nearest[:, 1]).mean(), 1 / MAX_DIMENSIONS)

    def isolations(labels: np.ndarray) -> np.ndarray:
        same, sizes = labels[:, None] == labels, np.bincount(labels)
        ratios = np.where(same, distances.max(), distances).min(1) / (same * distances).max(1)
        return np.bincount(labels, np.log(ratios)) / sizes * (sizes >= MIN_UNITS)

    hierarchy = linkage(condensed, "ward")
    counts = range(2, min(len(points) // MIN_UNITS, MAX_CLUSTERS) + 1)
    levels = (fcluster(hierarchy, count, "maxclust") - 1 for count in counts)
    labels = max(levels, key=lambda level: isolations(level)[level].mean())
    scores = isolations(labels)
    # A single cluster is far from its outliers, so no cluster counts for more than the second best.
    capped = np.minimum(scores, np.sort(scores)[-2:][0])
    return Clusters(labels, dimension * capped.mean(), dimension)


def isolation_p_value(clusters: Clusters) -> float:
    """Returns the chance of as much isolation in uniform data of the same dimension."""
    size = min(len(clusters.labels), LARGEST_SIMULATION)
    mean, std = _null_isolation(size, max(int(clusters.dimension), 1))
    return float(student.sf(clusters.isolation, SIMULATIONS // 4, mean, std))


@cache
def _null_isolation(units: int, dimensions: int) -> tuple[float, float]:
    simulations = np.random.default_rng(0).random((SIMULATIONS, units, dimensions))
    values = [isolated_clusters(points).isolation for points in simulations]
    return float(np.mean(values)), float(np.std(values))
