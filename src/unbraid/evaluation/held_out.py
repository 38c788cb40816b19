"""A run's styles, cloned again from each half of the episodes and tried on the other half."""

from collections.abc import Iterator

import numpy as np

from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.encoder import unseen_episodes
from unbraid.clustering.merging import Round
from unbraid.clustering.styles import Styles
from unbraid.clustering.survey import Survey
from unbraid.data.trajectories import Trajectories
from unbraid.policy.networks import Layers


class HeldOut:
    """`labels` are those of the sample's episodes, and `data` holds the steps that have actions."""

    def __init__(self, whole: Trajectories, styles: Styles, rng: np.random.Generator) -> None:
        survey, self.count = Survey(whole, rng), styles.count
        self.data, self.sample = survey.data, survey.sample
        self.labels = styles.labels[survey.judged[self.sample.episodes]]
        survey.retemper(self.labels)
        # A shared encoder has learned from the others' actions, so they test nothing.
        origins = styles.timeline_in(whole).segments.episode
        unseen = unseen_episodes(np.bincount(origins, whole.has_actions) > 0)[origins]
        unseen |= not whole.observation_space.pictures
        self._unseen = unseen[survey.judged[self.sample.episodes]]
        self.starts = survey.starts()
        self.networks = CrossFit(self.sample, self.labels, self.count, rng)
        self._members = self.labels[:, None] == np.arange(self.networks.slots)
        self.networks.fit_both(self._members, effort=3)

    def halves(self, style: int) -> Iterator[tuple[Layers, np.ndarray, np.ndarray]]:
        """A clone, and which of the style's sampled episodes it has and has not seen."""
        own = self.labels == style
        for fold in (0, 1):
            held = self.networks.folds == fold
            seen, tested = own & ~held, own & held & self._unseen
            if tested.any() and seen.any():
                yield self.networks.layers(fold, style), seen, tested

    def round(self) -> Round:
        networks, lengths = self.networks, self.sample.lengths[:, None]
        per_step = np.empty((len(self.labels), self.count))
        for fold in (0, 1):
            per_step[networks.folds == fold] = networks.per_step(fold, np.arange(self.count))
        linear = self.starts.linear.held_out_log_likelihoods(self._members, networks.folds)
        return Round(
            self.labels, self.sample.steps, self.sample.lengths, per_step, linear / lengths
        )
