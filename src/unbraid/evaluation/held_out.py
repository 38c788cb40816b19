"""A run's styles, cloned again from each half of the episodes and tried on the other half."""

from collections.abc import Iterator

import numpy as np

from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.sample import Sample
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.policy.layers import Layers
from unbraid.training.encoder_pretraining import unseen_episodes


class HeldOut:
    """`labels` are those of the sample's episodes, and `data` holds the steps that have actions."""

    def __init__(self, whole: Trajectories, styles: Styles, rng: np.random.Generator) -> None:
        self.data, judged = whole.replace(groups=styles.groups).with_known_actions()
        self.sample, self.count = Sample.of(self.data, rng), styles.count
        self.episodes = judged[self.sample.episodes]
        self.labels = styles.labels[self.episodes]
        # A shared encoder has learned from the others' actions, so they test nothing.
        origins = styles.timeline_in(whole).segments.episode
        unseen = unseen_episodes(np.bincount(origins, whole.has_actions) > 0)[origins]
        unseen |= not whole.observation_space.images
        self._unseen = unseen[self.episodes]
        self.networks = CrossFit(self.sample, self.labels, self.count, rng)
        self.networks.fit_both(self.labels[:, None] == np.arange(self.count), effort=3)

    def halves(self, style: int) -> Iterator[tuple[Layers, np.ndarray, np.ndarray]]:
        """A clone, and which of the style's sampled episodes it has and has not seen."""
        own = self.labels == style
        for fold in (0, 1):
            held = self.networks.folds == fold
            seen, tested = own & ~held, own & held & self._unseen
            if tested.any() and seen.any():
                yield self.networks.layers(fold, style), seen, tested
