"""Two networks, each fitted to half of the sampled episodes and asked only about the others."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from unbraid.clustering.geometry import means_of
from unbraid.clustering.sample import Sample
from unbraid.data.chunks import gather
from unbraid.data.indexing import deal_folds, rows_within, spread_rows, sums
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import StepBatch
from unbraid.policy.layers import Layers
from unbraid.policy.likelihood import clip_log_likelihoods
from unbraid.training.budget import default_steps
from unbraid.training.cloning import CloningConstants, CloningStep, weight_decay
from unbraid.training.likelihoods import log_likelihood_table
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import resampling_table
from unbraid.training.threads import together
from unbraid.training.train_state import TrainState

MAX_ROWS = 100_000
OPENING_STEPS = 20
HIDDEN = (64, 64)
RANK = 9
BATCH_SIZE = 256
LEARNING_RATE = 5e-3
EPOCHS = 2
MIN_STEPS = 300
MIN_TEMPERING = 1e-3
FEW_ADAPTERS = 4
MANY_ADAPTERS = 12


def room_for(styles: int) -> int:
    """Few sizes of network, so few compilations."""
    return FEW_ADAPTERS if styles <= FEW_ADAPTERS else max(styles, MANY_ADAPTERS)


class CrossFit:
    """Each of `slots` has an adapter."""

    def __init__(
        self, sample: Sample, labels: np.ndarray, slots: int, rng: np.random.Generator
    ) -> None:
        self.sample, self.slots, self._rngs = sample, slots, rng.spawn(2)
        data = sample.data
        most = rows_within(sample.lengths, MAX_ROWS, 2 * OPENING_STEPS)
        self.rows, self.counts = spread_rows(data, sample.episodes, most, OPENING_STEPS)
        self.folds = deal_folds(labels, 2, rng)
        self._networks = [
            TrainState.of(MLPPolicy.create(data, HIDDEN, room_for(slots), RANK, rng))
            for _ in range(2)
        ]

    def fit(self, fold: int, members: np.ndarray, effort: int) -> None:
        """Goes on training the network that judges `fold`. `members` is [episode, slot]."""
        data = self.sample.data
        members = np.pad(members, ((0, 0), (0, room_for(self.slots) - self.slots)))
        # Halfway to equal shares, so that a small cluster is not judged by an untrained adapter.
        shares = members / np.sqrt(self.counts @ members + 1)
        weights = np.repeat(shares.astype(np.float32), self.counts, axis=0)

        def rows_at(places: np.ndarray) -> tuple[StepBatch, np.ndarray]:
            return StepBatch.of(data, self.rows[places]), weights[places]

        rows = gather(data, rows_at, np.arange(len(self.rows)))
        steps = effort * default_steps(EPOCHS * len(self.rows) // 2 // BATCH_SIZE, MIN_STEPS)
        update, decay = (
            CloningStep(data.action_space, LEARNING_RATE),
            weight_decay(data.state_size, len(self.rows)),
        )
        sampler = resampling_table(weights.sum(1) * np.repeat(self.folds != fold, self.counts))
        stage = Stage(
            "finding styles", steps, BATCH_SIZE, stage_seed(self._rngs[fold]), split=False
        )
        self._networks[fold] = train(
            stage,
            update,
            self._networks[fold],
            rows,
            sampler,
            Monitor(),
            constants=CloningConstants(2 * decay),
        )

    def fit_both(self, members: np.ndarray, effort: int) -> None:
        folds = [fold for fold in (0, 1) if (self.folds != fold).any()]
        together(*(partial(self.fit, fold, members, effort) for fold in folds))

    def layers(self, fold: int, slot: int) -> Layers:
        """The slot's policy that has not seen `fold`."""
        return self._networks[fold].model.network.folded(slot)

    def per_step(self, fold: int) -> np.ndarray:
        """[episode of the fold, slot]: the mean log-likelihood of its steps."""
        held = self.folds == fold
        rows = self.rows[np.repeat(held, self.counts)]
        networks = [self.layers(fold, slot) for slot in range(self.slots)]
        likelihoods = clip_log_likelihoods(log_likelihood_table(self.sample.data, networks, rows))
        return sums(likelihoods.astype(float), self.counts[held]) / self.counts[held, None]

    def per_step_of_all(self) -> np.ndarray:
        per_step = np.empty((len(self.folds), self.slots))
        for fold in np.unique(self.folds):
            per_step[self.folds == fold] = self.per_step(fold)
        return per_step


class HeldOutFits(NamedTuple):
    """[episode, style]: nats per step by which a style's clone beats one policy for everything."""

    sample: Sample
    labels: np.ndarray
    per_step: np.ndarray

    @classmethod
    def of(cls, sample: Sample, labels: np.ndarray, rng: np.random.Generator) -> "HeldOutFits":
        members = labels[:, None] == np.arange(labels.max() + 2)
        members[:, -1] = True  # All of them pooled.
        networks = CrossFit(sample, labels, members.shape[1], rng)
        networks.fit_both(members, effort=2)
        per_step = networks.per_step_of_all()
        return cls(sample, labels, per_step[:, :-1] - per_step[:, -1:])

    @property
    def gain(self) -> float:
        """That of the mixture of the styles."""
        sample, priors = self.sample, np.bincount(self.labels, self.sample.weights)
        gains = logsumexp(self.per_step * sample.lengths[:, None], 1, priors / priors.sum())
        return float(sample.weights @ gains / sample.steps.sum())

    def accuracy(self, players: np.ndarray) -> float:
        """The share of the steps whose player's likeliest style is their label."""
        likeliest = means_of(self.per_step, players, self.sample.lengths).argmax(1)[players]
        return float(np.average(likeliest == self.labels, weights=self.sample.steps))

    def tempering(self, players: np.ndarray) -> float:
        """That which makes the lead of the hardest style over its rival an honest log-odds.

        Gaussian log-odds have a variance of twice their mean.
        """
        lengths = self.sample.lengths
        fits, steps = means_of(self.per_step, players, lengths), np.bincount(players, lengths)
        labels = self.labels[np.unique(players, return_index=True)[1]]
        found: list[tuple[float, float]] = []
        for style in np.unique(labels):
            own = labels == style
            leads = np.delete(fits[own, style, None] - fits[own], style, 1)
            # Medians, since the labels that clones would mend must not count against them.
            mean = np.median(leads, 0)
            variance = np.median(steps[own, None] * (leads - mean) ** 2, 0) / 0.455 + 1e-9
            found += zip(mean / np.sqrt(variance), 2 * mean / variance, strict=True)
        return max(float(min(found)[1]), MIN_TEMPERING)
