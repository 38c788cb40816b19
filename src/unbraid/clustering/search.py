"""The search for styles in a sample of episodes: how many there are, and who belongs to each."""

import numpy as np

from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.merging import Merger
from unbraid.clustering.sample import Sample
from unbraid.clustering.starts import Starts
from unbraid.training.monitor import Monitor

FIRST_CLUSTERS = 12
MOST_CLUSTERS = 48
EPISODES_PER_CLUSTER = 4


def search(
    sample: Sample,
    starts: Starts,
    tries: int,
    count: int | None,
    rng: np.random.Generator,
    monitor: Monitor,
) -> np.ndarray:
    """Labels from 0 for the sample's episodes. Exactly `count` are used, if that is given."""
    room = min(len(sample) // EPISODES_PER_CLUSTER, MOST_CLUSTERS)

    def merged_down(many: int) -> np.ndarray:
        with monitor.progress("finding styles", many) as advance:
            labels = starts.best(many, tries)
            advance(many - len(np.unique(labels)))
            networks = CrossFit(sample, labels, many, rng)
            labels = Merger(networks, starts, rng, monitor).run(labels, count, advance)
            advance(len(np.unique(labels)))
        return np.unique(labels, return_inverse=True)[1]

    if count is not None:
        # Too many clusters first: odd episodes get their own, and join a style as a whole.
        many = max(FIRST_CLUSTERS, 2 * count)
        if count > 1 and room >= 2 * count:
            labels = merged_down(min(many, room))
            if labels.max() + 1 == count:
                return labels
        return filled(starts.best(count, tries), count)

    many = max(min(FIRST_CLUSTERS, room), min(len(sample) // 3, 2), 1)
    labels = merged_down(many)
    while 3 * (labels.max() + 1) > 2 * many and many < room:
        many = min(2 * many, room)
        labels = merged_down(many)
    if labels.max() + 1 == many or many == 1:
        monitor.note(
            f"{sample.data.episodes} episodes leave room to find at most {many} "
            f"{'styles' if many > 1 else 'style'}. If you know of more, give --styles."
        )
    return labels


def filled(labels: np.ndarray, count: int) -> np.ndarray:
    """Gives each unused label the later half of the largest cluster."""
    labels = labels.copy()
    for label in np.setdiff1d(np.arange(count), labels):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[largest[len(largest) // 2 :]] = label
    return labels
