"""Whether two clusters act differently in states that both visit. Thresholds: docs/methods.md."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from unbraid.clustering.crossfit import OPENING_STEPS, CrossFit
from unbraid.clustering.sample import positions, rows_within, spread_rows, sums
from unbraid.clustering.weighing import bounded
from unbraid.training.threads import one_thread, together

ROWS_PER_CLUSTER = 20_000
LEAST_EPISODES = 60
BINS = 63
SHARED_LOG_ODDS = 2.2  # A state is shared unless one cluster is nine times as likely to be there.


@dataclass(frozen=True)
class Contrast:
    """What the log-likelihood ratio of the two clusters' policies says in shared states alone."""

    shared: float  # The smaller of the clusters' shares of steps in such states.
    per_step: float  # Nats between the clusters' means, with their states made alike.
    per_episode: float  # Nats between their median episodes.
    auc: float
    opening_auc: float
    peak_auc: float  # Judging episodes by their most telling steps.
    peak: float  # A median episode's strongest step for its own cluster,
    false_peak: float  # and for the other.

    @property
    def throughout(self) -> bool:
        """A difference in many steps. Luck can fake a small one, if it also moves the states."""
        if self.auc < 0.9:
            return False
        if self.shared >= 0.9 and self.per_step >= 4 * (1 - self.shared):
            return True
        return self.per_episode >= 11 and (self.per_step >= 0.8 or self.opening_auc >= 0.9)

    @property
    def at_a_fork(self) -> bool:
        """A few decisive steps, in an episode that otherwise favours neither cluster."""
        return self.peak_auc >= 0.95 and self.peak >= max(2.5, 5 * self.false_peak)


def contrast(
    networks: CrossFit, labels: np.ndarray, pair: tuple[int, int], rng: np.random.Generator
) -> Contrast | None:
    """None where most episodes of a cluster share no state with the other."""
    sample = networks.sample
    picks = [_pick(networks, np.flatnonzero(labels == label), rng) for label in pair]
    members, rows, counts, weights = map(np.concatenate, zip(*picks, strict=True))
    second = labels[members] == pair[1]
    sides, folds = np.repeat(second, counts), np.repeat(networks.folds[members], counts)
    odds = _log_odds(sample.data.standard_observations(rows), sides, weights, folds)
    shared = np.abs(odds) < SHARED_LOG_ODDS
    met = sums(shared, counts) > 0
    if min(met[second].mean(), met[~second].mean()) < 0.5:
        return None

    ratios = np.zeros(len(rows))
    likelihoods = bounded(networks.log_likelihoods(np.array(pair), rows[shared], folds[shared]))
    ratios[shared] = likelihoods[:, 1] - likelihoods[:, 0]
    own = np.where(sides, ratios, -ratios)
    # Overlap weights (Li, Morgan and Zaslavsky, 2018) give both clusters the same states.
    weights = weights * shared * expit(np.where(sides, -odds, odds))

    def auc(values: np.ndarray) -> float:
        return float(roc_auc_score(second[met], sums(values, counts)[met]))

    def medians(per_episode: np.ndarray) -> float:
        return float(sum(np.median(per_episode[met & side]) for side in (second, ~second)))

    starts = counts.cumsum() - counts
    return Contrast(
        shared=float(min(shared[sides].mean(), shared[~sides].mean())),
        per_step=float(sum(np.average(own[at], weights=weights[at]) for at in (sides, ~sides))),
        per_episode=medians(sums(own, counts)),
        auc=auc(ratios),
        opening_auc=auc(ratios * (positions(counts) < OPENING_STEPS)),
        peak_auc=auc(ratios**3),
        peak=medians(np.maximum.reduceat(own, starts)) / 2,
        false_peak=medians(np.maximum.reduceat(-own, starts)) / 2,
    )


def _pick(
    networks: CrossFit, members: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Some of a cluster's episodes, their rows, their counts, and each row's visits per episode."""
    sample = networks.sample
    # The trees hold several copies of the states.
    members, room = rng.permutation(members), min(ROWS_PER_CLUSTER, sample.data.rows_at_once // 4)
    enough = int(np.searchsorted(sample.lengths[members].cumsum(), room))
    members = members[: max(enough, LEAST_EPISODES)]
    lengths = sample.lengths[members]
    most = rows_within(lengths, room, 2 * OPENING_STEPS)
    rows, counts = spread_rows(sample.data, sample.episodes[members], most, OPENING_STEPS)
    strides = np.maximum(lengths - OPENING_STEPS, 1) / np.maximum(counts - OPENING_STEPS, 1)
    visits = np.where(positions(counts) < OPENING_STEPS, 1, np.repeat(strides, counts))
    return members, rows, counts, visits / len(members)


def _log_odds(
    states: np.ndarray, sides: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Of the second cluster given the state, from trees that did not see the row's episode."""
    odds, states = np.zeros(len(sides)), _binned(states)

    def judge(held: np.ndarray) -> None:
        if not held.any() or len(np.unique(sides[~held])) < 2:
            return
        trees = HistGradientBoostingClassifier(
            max_iter=40,
            learning_rate=0.2,
            max_leaf_nodes=16,
            max_bins=BINS,
            min_samples_leaf=10,
            l2_regularization=1.0,
            early_stopping=False,
            random_state=0,
        )
        # On a busy machine OpenMP's waiting threads made this a hundred times slower.
        with one_thread():
            trees.fit(states[~held], sides[~held], weights[~held] / weights[~held].mean())
            odds[held] = trees.decision_function(states[held])

    together(lambda: judge(folds == 0), lambda: judge(folds == 1))
    return odds


def _binned(states: np.ndarray) -> np.ndarray:
    """By quantiles. Given weights, scikit-learn's own binning takes longer than its trees."""
    edges = np.quantile(states[:: 1 + len(states) // 4000], np.arange(1, BINS) / BINS, axis=0)
    # A value that equals many edges gets the middle one, apart from rare values on either side.
    bins = [
        np.searchsorted(own, column, "left") + np.searchsorted(own, column, "right")
        for own, column in zip(edges.T, states.T, strict=True)
    ]
    return np.stack(bins, 1) // 2
