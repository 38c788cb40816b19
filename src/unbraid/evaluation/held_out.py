"""Clones a run's styles from each half of the episodes, to be tested on the other half."""

from collections.abc import Iterator

import numpy as np

from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.sample import Sample
from unbraid.clustering.styles import Styles
from unbraid.data.indexing import stratified_folds
from unbraid.data.trajectories import Trajectories
from unbraid.policy.layers import Layers
from unbraid.training.encoder_pretraining import held_out_from_encoder


class HeldOut:
    """`data` holds the steps that have actions. `labels` has a style for each sampled episode."""

    def __init__(
        self, data: Trajectories, styles: Styles, sample: Sample, rng: np.random.Generator
    ) -> None:
        self.data, self.sample, self.count = sample.data, sample, styles.count
        with_actions = np.flatnonzero(data.has_actions)
        episodes = with_actions[self.sample.episodes]
        self.labels = styles.labels[episodes]
        # Episodes that trained a shared image encoder cannot serve as a test.
        origins = styles.timeline_in(data).segments.episode
        testable = held_out_from_encoder(np.bincount(origins, data.has_actions) > 0)[origins]
        self._testable = testable[episodes] | (not data.observation_space.images)
        folds = stratified_folds(self.labels, 2, rng)
        self.networks = CrossFit(self.sample, folds, self.count, rng)
        self.networks.fit_both(self.labels[:, None] == np.arange(self.count), effort=3)

    def folds(self, style: int) -> Iterator[tuple[Layers, np.ndarray, np.ndarray]]:
        """Yields a clone of the style, with masks of its training and test episodes."""
        for fold in (0, 1):
            members, in_fold = self.labels == style, self.networks.folds == fold
            train, test = members & ~in_fold, members & in_fold & self._testable
            if train.any() and test.any():
                yield self.networks.clone(fold, style), train, test
