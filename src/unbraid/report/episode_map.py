"""The map of episodes, which the page's script draws."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import randomized_svd

from unbraid.clustering.occupancy import embed, random_frequencies
from unbraid.data.trajectories import Trajectories
from unbraid.storage.results import Results

UNITS = 1000  # Across the map.
NEIGHBOURS = 20


def coordinates(
    run: Results, data: Trajectories, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Episodes of `data`, and their points [episode, 2]. `wanted` are those in the page's table.

    The axes are those that best tell the styles apart or, for a run that has none, the principal
    components of the episodes' states and actions.
    """
    acted, judged = data.with_known_actions()
    kept = np.flatnonzero(np.isin(judged, wanted))
    if found := run.styles.discriminant:
        return judged[kept], found.points(found.views.of_some(acted, kept))[:, :2]
    width = acted.state_size + sum(acted.action_space.output_sizes[1:])
    frequencies = random_frequencies(width, np.random.default_rng(0))
    embeddings = embed(acted, kept, frequencies, with_actions=True)
    # Short episodes scatter widely, and would take the axes for their noise.
    weights = np.sqrt(acted.lengths[kept])
    centred = embeddings - np.average(embeddings, 0, weights**2)
    axes = randomized_svd(centred * weights[:, None], 2, random_state=0)[2].T
    return judged[kept], centred @ np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))


def episode_map(run: Results, data: Trajectories, shown: np.ndarray) -> dict[str, Any]:
    """Each point's `row` in the table of the `shown` episodes, which names it; and its place."""
    episodes, points = coordinates(run, data, shown)
    listed = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(episodes, shown)))
    episodes, points = episodes[listed], points[listed]
    low, size = points.min(0), np.ptp(points, 0)
    places = np.where(size > 0, (points - low) / np.where(size > 0, size, 1), 0.5)
    x, y = (UNITS * places).round().astype(int).T.tolist()
    middles = _middles(places, run.styles.labels[episodes])
    return {"row": np.searchsorted(shown, episodes).tolist(), "x": x, "y": y, "middles": middles}


def _middles(places: np.ndarray, labels: np.ndarray) -> list[int]:
    """A point to label for each style: among its own kind, and then where they are densest."""
    distances, nearest = KDTree(places).query(places, np.arange(min(NEIGHBOURS, len(places))) + 1)
    order = np.lexsort((distances[:, -1], (labels[nearest] != labels[:, None]).sum(1)))
    return order[np.unique(labels[order], return_index=True)[1]].tolist()
