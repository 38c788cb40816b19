"""Two networks, each fitted to half of the sampled episodes and asked only about the others."""

from functools import partial

import numpy as np
from scipy.special import logsumexp

from unbraid.clustering.likelihoods import log_likelihoods_of
from unbraid.clustering.sample import Sample, deal_folds, rows_within, spread_rows, sums
from unbraid.clustering.weighing import bounded
from unbraid.nn.adapters import with_styles
from unbraid.policy.networks import Layers
from unbraid.training.cloning import CloneStep, CloningRows, decisions, new_network, weight_decay
from unbraid.training.draws import draw_table
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.threads import together

MOST_ROWS = 100_000
OPENING_STEPS = 20
HIDDEN = (64, 64)
RANK = 9
BATCH_SIZE = 256
LEARNING_RATE = 5e-3
EPOCHS = 2
LEAST_STEPS = 300
FEW_ADAPTERS = 4
MANY_ADAPTERS = 12


def room_for(styles: int) -> int:
    """Few sizes of network, so few compilations."""
    return FEW_ADAPTERS if styles <= FEW_ADAPTERS else max(styles, MANY_ADAPTERS)


class CrossFit:
    """Each of `slots` has an adapter. Unused ones stay while that saves compiling again."""

    def __init__(
        self, sample: Sample, labels: np.ndarray, slots: int, rng: np.random.Generator
    ) -> None:
        self.sample, self.slots, self._rngs = sample, slots, rng.spawn(2)
        data = sample.data
        most = rows_within(sample.lengths, MOST_ROWS, 2 * OPENING_STEPS)
        self.rows, self.counts = spread_rows(data, sample.episodes, most, OPENING_STEPS)
        self.folds = deal_folds(labels, 2, rng)
        self._networks = [new_network(data, HIDDEN, room_for(slots), RANK, rng) for _ in range(2)]
        self._adapters = np.arange(room_for(slots))  # The slot of each.

    def keep_only(self, slots: np.ndarray) -> None:
        """The others will not be used again. Few adapters train twice as fast as many."""
        if len(slots) <= FEW_ADAPTERS < len(self._adapters):
            kept = np.argsort(~np.isin(self._adapters, slots), kind="stable")[:FEW_ADAPTERS]
            self._adapters = self._adapters[kept]
            self._networks = [with_styles(each, kept) for each in self._networks]

    def fit(self, fold: int, members: np.ndarray, effort: int) -> None:
        """Goes on training the network that judges `fold`. `members` is [episode, slot]."""
        data = self.sample.data
        members = np.pad(members, ((0, 0), (0, room_for(self.slots) - self.slots)))[
            :, self._adapters
        ]
        # Halfway to equal shares, so that a small cluster is not judged by an untrained adapter.
        shares = members / np.sqrt(self.counts @ members + 1)
        weights = np.repeat(shares.astype(np.float32), self.counts, axis=0)

        def rows_at(places: np.ndarray) -> CloningRows:
            return CloningRows(*decisions(data, self.rows[places]), weights[places])

        rows = data.column(rows_at, np.arange(len(self.rows)))
        steps = effort * max(EPOCHS * len(self.rows) // 2 // BATCH_SIZE, LEAST_STEPS)
        update, decay = (
            CloneStep(data.action_space, LEARNING_RATE),
            weight_decay(data.state_size, len(self.rows)),
        )
        draws = draw_table(weights.sum(1) * np.repeat(self.folds != fold, self.counts))
        stage = Stage(
            "finding styles", steps, BATCH_SIZE, stage_seed(self._rngs[fold]), split=False
        )
        self._networks[fold] = train(
            stage, update, self._networks[fold], rows, draws, Monitor(), lookup=2 * decay
        )

    def fit_both(self, members: np.ndarray, effort: int) -> None:
        folds = [fold for fold in (0, 1) if (self.folds != fold).any()]
        together(*(partial(self.fit, fold, members, effort) for fold in folds))

    def layers(self, fold: int, slot: int) -> Layers:
        """The slot's policy that has not seen `fold`."""
        return self._networks[fold].model.folded(self._adapters.tolist().index(slot))

    def log_likelihoods(
        self, slots: np.ndarray, rows: np.ndarray, row_folds: np.ndarray
    ) -> np.ndarray:
        """[row, slot], each row by the network that did not see its episode."""
        data = self.sample.data
        result = np.empty((len(rows), len(slots)), np.float32)
        for fold in np.unique(row_folds):
            held = row_folds == fold
            networks = [self.layers(fold, slot) for slot in slots]
            result[held] = log_likelihoods_of(data, networks, rows[held])
        return result

    def per_step(self, fold: int, slots: np.ndarray) -> np.ndarray:
        """[episode of the fold, slot]: the mean log-likelihood of its steps."""
        held = self.folds == fold
        rows = self.rows[np.repeat(held, self.counts)]
        likelihoods = bounded(self.log_likelihoods(slots, rows, np.full(len(rows), fold)))
        return sums(likelihoods.astype(float), self.counts[held]) / self.counts[held, None]


def held_out_gain(sample: Sample, labels: np.ndarray, rng: np.random.Generator) -> float:
    """Nats per step by which the mixture of styles beats one policy, on unseen episodes."""
    used = np.unique(labels)
    if len(used) == 1:
        return 0.0
    slots = labels.max() + 2  # The last is for all of them pooled.
    members = labels[:, None] == np.arange(slots)
    members[:, -1] = True
    networks = CrossFit(sample, labels, slots, rng)
    per_step = np.empty((len(labels), len(used) + 1))
    networks.fit_both(members, effort=2)
    for fold in (0, 1):
        per_step[networks.folds == fold] = networks.per_step(fold, np.append(used, slots - 1))
    ratios = (per_step[:, :-1] - per_step[:, -1:]) * sample.lengths[:, None]
    priors = sample.weights @ members[:, used] / sample.weights.sum()
    return float(sample.weights @ logsumexp(ratios, 1, priors) / sample.steps.sum())
