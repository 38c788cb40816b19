"""From many clusters to the styles: merge every pair that is not distinct."""

import os
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from unbraid.clustering.contrast import contrast, differ
from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.evidence import Weighing, bounded
from unbraid.clustering.starts import Starts
from unbraid.clustering.visits import held_out_closeness
from unbraid.training.monitor import Monitor

LEAST_EPISODES = 3

Pair = tuple[int, int]


def gap(first: np.ndarray, second: np.ndarray) -> float:
    """The space between two groups' facing deciles, over that between their medians."""
    (low, low_edge), (high, high_edge) = np.quantile(first, [0.5, 0.9]), np.quantile(second, [0.5, 0.1])
    return float((high_edge - low_edge) / (high - low)) if high > low else -np.inf


def least_gap(episodes: int) -> float:
    """Slices of one cloud leave about 0.2, and more by chance where a slice is small."""
    return 0.27 + 0.6 / np.sqrt(episodes)


@dataclass
class Merger:
    networks: CrossFit
    starts: Starts
    embeddings: np.ndarray
    weighing: Weighing
    rng: np.random.Generator
    monitor: Monitor

    def run(self, labels: np.ndarray, wanted: int | None) -> np.ndarray:
        self._distinct = {}
        effort, settled = 2, False
        while len(np.unique(labels)) > 1:
            labels, fits = self._em_round(labels, effort)
            effort = 1
            spare = len(np.unique(labels)) - (wanted or 1)
            merges = self._merges(labels, fits, spare, wanted is not None) if spare > 0 else []
            if not merges:
                break
            for kept, absorbed in merges:
                labels = np.where(labels == absorbed, kept, labels)
        return labels

    def _em_round(self, labels, effort):
        networks, sample = self.networks, self.networks.sample
        members = labels[:, None] == np.arange(networks.slots)
        networks.fit(members, effort)
        used = np.unique(labels)
        per_step = np.full(members.shape, -np.inf)
        per_step[:, used] = networks.per_step(bounded(networks.own_log_likelihoods(used)))
        closeness = held_out_closeness(self.embeddings, members, networks.folds)
        evidence = self.weighing.combined(per_step * sample.lengths[:, None], closeness)
        labels = evidence.argmax(1)
        sizes = np.bincount(labels, minlength=networks.slots)
        evidence[:, sizes < min(LEAST_EPISODES, sizes.max())] = -np.inf
        members = (labels := evidence.argmax(1))[:, None] == np.arange(networks.slots)
        linear = self.starts._linear.held_out_log_likelihoods(members, np.arange(len(labels)) % 5)
        return labels, (per_step, linear / sample.lengths[:, None])

    def _merges(self, labels, fits, most, forced):
        steps = self.networks.sample.steps
        def loss(pair):
            return sum(np.median(fits[0][labels == a, a] - fits[0][labels == a, b]) for a, b in (pair, pair[::-1]))
        pairs = sorted(combinations(np.unique(labels), 2), key=loss)
        def gaps(pair):
            a, b = (labels == each for each in pair)
            ratios = [fit[:, pair[1]] - fit[:, pair[0]] for fit in fits]
            return [gap(r[a], r[b]) for r in ratios], least_gap(min(a.sum(), b.sum()))
        def no_gap(pair):
            g, least = gaps(pair)
            return max(g) < least
        def alike(pair):
            if os.environ.get("DBG"):
                t = self.monitor.truth[self.networks.sample.episodes]
                tt = [np.bincount(t[labels == e]).argmax() for e in pair]
                print("   ", "SAME" if tt[0] == tt[1] else "DIFF", tt, [int((labels == e).sum()) for e in pair], "gaps", np.round(gaps(pair)[0], 2), "loss %.2f" % loss(pair))
            return not differ(contrast(self.networks, labels, pair, self.rng))
        for test in (no_gap, alike):
            merges, taken = [], set()
            for pair in pairs:
                if len(merges) < most and taken.isdisjoint(pair) and test(pair):
                    merges.append(sorted(pair, key=lambda each: -steps[labels == each].sum()))
                    taken.update(pair)
            if merges:
                return merges
        return [pairs[0]] if forced else []
