"""Cross-fitting: clones are trained on half of the sampled episodes and score the other half."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from unbraid.clustering.geometry import group_means
from unbraid.clustering.m_step import BATCH_SIZE, FEW_ADAPTERS, HIDDEN, LEARNING_RATE, RANK
from unbraid.clustering.sample import Sample
from unbraid.data.chunks import evenly_spaced_rows, gather
from unbraid.data.indexing import max_rows_per_episode, ragged_sum, stratified_folds
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import StepBatch
from unbraid.policy.layers import Layers
from unbraid.policy.likelihood import clip_log_likelihoods
from unbraid.training.budget import default_steps
from unbraid.training.cloning import (
    CloningConstants,
    CloningStep,
    log_likelihood_table,
    weight_decay,
)
from unbraid.training.devices import run_in_threads
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import resampling_table
from unbraid.training.train_state import TrainState

MAX_ROWS = 100_000
OPENING_STEPS = 20
EPOCHS = 2
MIN_STEPS = 300
MIN_TEMPERING = 1e-3
MANY_ADAPTERS = 12


class CrossFit:
    """Two networks of `count` clones. `_networks[fold]` is never trained on that fold."""

    def __init__(
        self, sample: Sample, folds: np.ndarray, count: int, rng: np.random.Generator
    ) -> None:
        self._data, self._count, self._rngs = sample.data, count, rng.spawn(2)
        cap = max_rows_per_episode(sample.lengths, MAX_ROWS, 2 * OPENING_STEPS)
        self._rows, self._counts = evenly_spaced_rows(
            sample.data, sample.episodes, cap, OPENING_STEPS
        )
        self.folds = folds
        # Rounding up the number of adapters saves compilations.
        self._adapters = FEW_ADAPTERS if count <= FEW_ADAPTERS else max(count, MANY_ADAPTERS)
        self._networks = [
            TrainState.of(MLPPolicy.create(sample.data, HIDDEN, self._adapters, RANK, rng))
            for _ in range(2)
        ]

    def fit(self, fold: int, members: np.ndarray, effort: int) -> None:
        """Trains on the other fold. `members` is [episode, clone]. `effort` scales the steps."""
        data, rows, counts = self._data, self._rows, self._counts
        members = np.pad(members, ((0, 0), (0, self._adapters - self._count)))
        # The square root gives a small cluster enough training.
        balanced = members / np.sqrt(counts @ members + 1)
        weights = np.repeat(balanced.astype(np.float32), counts, axis=0)
        indices = np.arange(len(rows))
        batch = gather(data, lambda i: (StepBatch.of(data, rows[i]), weights[i]), indices)
        steps = effort * default_steps(EPOCHS * len(rows) // 2 // BATCH_SIZE, MIN_STEPS)
        update = CloningStep(LEARNING_RATE)
        constants = CloningConstants.of(
            data.action_space, 2 * weight_decay(data.state_size, len(rows))
        )
        sampler = resampling_table(weights.sum(1) * np.repeat(self.folds != fold, counts))
        seed = stage_seed(self._rngs[fold])
        stage = Stage("finding styles", steps, BATCH_SIZE, seed, split=False)
        self._networks[fold] = train(
            stage, update, self._networks[fold], batch, sampler, Monitor(), constants=constants
        )

    def fit_both(self, members: np.ndarray, effort: int) -> None:
        folds = [fold for fold in (0, 1) if (self.folds != fold).any()]
        run_in_threads(*(partial(self.fit, fold, members, effort) for fold in folds))

    def clone(self, fold: int, index: int) -> Layers:
        return self._networks[fold].model.network.merge_adapter(index)

    def score(self, fold: int) -> np.ndarray:
        """Returns the mean log-likelihood per step, as [episode of the fold, clone]."""
        in_fold = self.folds == fold
        rows, counts = self._rows[np.repeat(in_fold, self._counts)], self._counts[in_fold]
        clones = [self.clone(fold, index) for index in range(self._count)]
        table = clip_log_likelihoods(log_likelihood_table(self._data, clones, rows))
        return ragged_sum(table.astype(float), counts) / counts[:, None]

    def score_both(self) -> np.ndarray:
        scores = np.empty((len(self.folds), self._count))
        for fold in np.unique(self.folds):
            scores[self.folds == fold] = self.score(fold)
        return scores


class HeldOutGains(NamedTuple):
    sample: Sample
    labels: np.ndarray
    per_step: np.ndarray  # [episode, style]: the nats by which a clone beats a single policy.

    @classmethod
    def of(cls, sample: Sample, labels: np.ndarray, rng: np.random.Generator) -> "HeldOutGains":
        members = labels[:, None] == np.arange(labels.max() + 2)
        members[:, -1] = True  # The last clone is the single policy.
        networks = CrossFit(sample, stratified_folds(labels, 2, rng), members.shape[1], rng)
        networks.fit_both(members, effort=2)
        scores = networks.score_both()
        return cls(sample, labels, scores[:, :-1] - scores[:, -1:])

    @property
    def mixture_gain(self) -> float:
        sample, priors = self.sample, np.bincount(self.labels, self.sample.weights)
        gains = logsumexp(self.per_step * sample.lengths[:, None], 1, priors / priors.sum())
        return float(sample.weights @ gains / sample.steps.sum())

    def accuracy(self) -> float:
        """Returns the fraction of steps whose label is their player's most likely style."""
        players = self.sample.players
        predicted = group_means(self.per_step, players, self.sample.lengths).argmax(1)[players]
        return float(np.average(predicted == self.labels, weights=self.sample.steps))

    def tempering(self) -> float:
        """Returns the tempering that calibrates the log-odds of the two most similar styles.

        Calibrated Gaussian log-odds have a variance of twice their mean.
        """
        players, lengths = self.sample.players, self.sample.lengths
        gains, steps = group_means(self.per_step, players, lengths), np.bincount(players, lengths)
        labels = self.labels[np.unique(players, return_index=True)[1]]
        pairs: list[tuple[float, float]] = []
        for style in np.unique(labels):
            members = labels == style
            margins = np.delete(gains[members, style, None] - gains[members], style, 1)
            # Medians ignore the wrong labels that the clones would correct.
            mean = np.median(margins, 0)
            variance = np.median(steps[members, None] * (margins - mean) ** 2, 0) / 0.455 + 1e-9
            pairs += zip(mean / np.sqrt(variance), 2 * mean / variance, strict=True)
        return max(float(min(pairs)[1]), MIN_TEMPERING)
