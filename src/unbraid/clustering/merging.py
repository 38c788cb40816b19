"""From many clusters to the styles: rounds of held-out EM, merging what is not distinct."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import combinations

import numpy as np

from unbraid.clustering.contrast import Contrast, contrast
from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.gaps import gap, least_gap
from unbraid.clustering.starts import Starts
from unbraid.clustering.visits import held_out_closeness
from unbraid.training.monitor import Monitor

LEAST_EPISODES = 3
NEIGHBOURS = 3
FORK_GAP = 0.6
# The last merges decide the count, so their clusters get time to settle first.
FEW_CLUSTERS = 4
SETTLING_ROUNDS = 3
SETTLED_SHARE = 0.005
# A network memorises a cluster of so few rows, and then rejects its held-out members. They stay
# where the linear policies, which cannot memorise, prefer them by this many nats a step.
FEW_ROWS = 2000
CLEAR_PREFERENCE = 1.0

Pair = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Round:
    """Labels, and [episode, cluster] held-out log-likelihoods per step by two kinds of policy."""

    labels: np.ndarray
    steps: np.ndarray
    lengths: np.ndarray
    network: np.ndarray
    linear: np.ndarray

    def loss(self, pair: Pair) -> float:
        """Nats per step that the two clusters would lose under each other's policy."""
        ratios = self.network[:, pair[1]] - self.network[:, pair[0]]
        low, high = (np.median(ratios[self.labels == label]) for label in pair)
        return float(high - low)

    def gaps(self, pair: Pair) -> tuple[float, float]:
        first, second = (self.labels == label for label in pair)
        network, linear = (
            gap(fit[:, pair[1]] - fit[:, pair[0]], self.steps, first, second)
            for fit in (self.network, self.linear)
        )
        return network, linear

    def sizes(self, pair: Pair) -> list[int]:
        return [int((self.labels == label).sum()) for label in pair]

    def touching(self, pair: Pair) -> bool:
        return max(self.gaps(pair)) < least_gap(min(self.sizes(pair)))

    def pairs(self) -> list[Pair]:
        """The nearest first."""
        return sorted(combinations(np.unique(self.labels).tolist(), 2), key=self.loss)

    def differ(self, pair: Pair, found: Contrast | None) -> bool:
        gaps = self.gaps(pair)
        if found is None:
            # No state shows both. They are one style if one simple rule explains them, or if
            # their episodes are single steps, so that nobody chose to be in those states.
            lasting = int(self.lengths[np.isin(self.labels, pair)].max()) > 1
            return lasting and gaps[1] >= least_gap(min(self.sizes(pair)))
        return found.throughout or (found.at_a_fork and max(gaps) >= FORK_GAP)


@dataclass
class Merger:
    networks: CrossFit
    starts: Starts
    rng: np.random.Generator
    monitor: Monitor
    moves: bool = True  # Whether single episodes may change cluster.
    _distinct: set[Pair] = field(default_factory=set)

    def run(
        self, labels: np.ndarray, wanted: int | None, advance: Callable[[int], None]
    ) -> np.ndarray:
        """Labels of `wanted` clusters at most or, if that is None, of the distinct ones."""
        effort = 2
        while (count := len(np.unique(labels))) > 1:
            state = self._round(labels, effort)
            for _ in range(SETTLING_ROUNDS if count <= FEW_CLUSTERS else 0):
                if state.steps @ (state.labels != labels) < SETTLED_SHARE * state.steps.sum():
                    break
                labels = state.labels
                state = self._round(labels, 1)
            spare = len(np.unique(state.labels)) - (wanted or 1)
            merges = self._merges(state, forced=wanted is not None)[:spare] if spare > 0 else []
            labels, effort = state.labels.copy(), 1
            for pair in merges:
                absorbed, kept = sorted(pair, key=lambda at: state.steps[state.labels == at].sum())
                labels[labels == absorbed] = kept
                self._distinct = {other for other in self._distinct if kept not in other}
            advance(count - len(np.unique(labels)))
            if not merges:
                break
        return labels

    def _round(self, labels: np.ndarray, effort: int) -> Round:
        networks, sample, starts = self.networks, self.networks.sample, self.starts
        labels, slots = labels.copy(), np.arange(networks.slots)
        per_step, evidence = np.full((2, len(labels), len(slots)), -np.inf)
        used, anchored = np.unique(labels), self._anchored(labels) | (not self.moves)
        networks.keep_only(used)
        # One fold after the other: at once, they could swap two clusters' meanings for ever.
        for fold in (0, 1):
            members, held = labels[:, None] == slots, networks.folds == fold
            networks.fit(fold, members, effort)
            per_step[np.ix_(held, used)] = networks.per_step(fold, used)
            closeness = held_out_closeness(starts.embeddings, members, networks.folds)[held]
            totals = per_step[held] * sample.lengths[held, None]
            evidence[held] = starts.weighing.combined(totals, closeness)
            evidence[held & anchored, labels[held & anchored]] = np.inf
            labels[held] = evidence[held].argmax(1)
        # A cluster must hold up in both folds, or nothing but its own members speaks for it.
        sizes = np.stack([(labels[networks.folds == at, None] == slots).sum(0) for at in (0, 1)])
        viable = (sizes.sum(0) >= LEAST_EPISODES) & (sizes.min(0) >= sizes.sum(0) / 10)
        viable[sizes.sum(0).argmax()] = True
        labels = np.where(viable, evidence, -np.inf).argmax(1)
        members = labels[:, None] == slots
        linear = starts.linear.held_out_log_likelihoods(members, networks.folds)
        return Round(
            labels, sample.steps, sample.lengths, per_step, linear / sample.lengths[:, None]
        )

    def _anchored(self, labels: np.ndarray) -> np.ndarray:
        networks = self.networks
        members = labels[:, None] == np.arange(networks.slots)
        fits = self.starts.linear.held_out_log_likelihoods(members, networks.folds)
        lead = fits[members] - np.where(members | ~members.any(0), -np.inf, fits).max(1)
        small = np.bincount(labels, networks.counts)[labels] < FEW_ROWS
        return small & (lead >= CLEAR_PREFERENCE * networks.sample.lengths)

    def _merges(self, state: Round, forced: bool) -> list[Pair]:
        """Disjoint pairs, nearest first. The costly test waits until the cheap one finds none."""
        pairs = state.pairs()
        return (
            _disjoint(pairs, state.touching)
            or _disjoint(neighbours(pairs), lambda pair: not self._differ(state, pair))
            or (pairs[:1] if forced else [])
        )

    def _differ(self, state: Round, pair: Pair) -> bool:
        if pair in self._distinct:
            return True
        gaps, sizes = state.gaps(pair), state.sizes(pair)
        found = contrast(self.networks, state.labels, pair, self.rng)
        differ = state.differ(pair, found)
        figures = asdict(found) if found else {}
        self.monitor.record("comparing", episodes=sizes, gaps=gaps, **figures, distinct=differ)
        if differ:
            self._distinct.add(pair)
        return differ


def _disjoint(pairs: list[Pair], mergeable: Callable[[Pair], bool]) -> list[Pair]:
    chosen, taken = [], set[int]()
    for pair in pairs:
        if taken.isdisjoint(pair) and mergeable(pair):
            chosen.append(pair)
            taken.update(pair)
    return chosen


def neighbours(pairs: list[Pair]) -> list[Pair]:
    """Of pairs in order of distance, those that are among either member's nearest."""
    labels = {label for pair in pairs for label in pair}
    near = {pair for at in labels for pair in [p for p in pairs if at in p][:NEIGHBOURS]}
    return [pair for pair in pairs if pair in near]
