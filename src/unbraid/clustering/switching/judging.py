"""Which states of the chain are one style, and whether any style really switches.

A chain with spare states gives them to the phases of a style: its start, its gaits, its falls. So
it is held against a gate, which picks among the same policies from the state alone. The reasons
for the thresholds are in docs/switching.md.
"""

from functools import partial
from itertools import combinations

import numpy as np
from scipy.special import softmax

from unbraid.clustering.cloner import BATCH_SIZE
from unbraid.clustering.survey import HIDDEN
from unbraid.clustering.switching.chain import forward_backward
from unbraid.clustering.switching.rounds import Model, Rounds
from unbraid.clustering.transitions import estimated
from unbraid.nn.mlp import outputs_of
from unbraid.training.classifying import StateRows, trained_classifier
from unbraid.training.loop import Sizes, sweep
from unbraid.training.optimiser import passes

ABRUPT_NATS = 1.0  # At the first step after the median switch,
ABRUPT_TOTAL = 6.0  # and times the number of switches.
DISTINCT_NATS = 0.06  # A step of the rarer style.
SWITCHING_NATS = 0.01  # A step.
LEAST_CHANCE = 1e-6

Group = tuple[int, ...]  # Of states.
Pair = tuple[Group, Group]


class Judge:
    def __init__(self, rounds: Rounds, model: Model, unseen: np.ndarray) -> None:
        """`unseen` flags the episodes that the model's policies did not learn from."""
        self._rounds, self._model, data = rounds, model, rounds.data
        self._episodes, self._unseen = unseen, data.per_step(unseen)
        self._fits, self._labels = np.exp(model.emissions), model.posterior.argmax(1)
        self._gate = self._gate_given(np.zeros((data.steps, 0), np.float32))
        self._switches = np.setdiff1d(np.flatnonzero(np.diff(self._labels)) + 1, data.starts)
        self._segments = np.bincount(self._labels[np.union1d(self._switches, data.starts)])

    def groups(self, wanted: int | None) -> list[Group]:
        """The distinct styles, or at most `wanted`. Those that most often meet are joined first."""
        groups: list[Group] = [(state,) for state in np.unique(self._labels).tolist()]
        while len(groups) > (wanted or 1):
            pairs = sorted(combinations(groups, 2), key=self._adjacency, reverse=True)
            gradual, now = [p for p in pairs if not self.abrupt(p)], self._evidence(groups)
            loss = partial(self._loss, groups, now)
            pair = next((each for each in gradual if loss(each) < DISTINCT_NATS), None)
            if pair is None and wanted is None:
                break
            pair = pair or (min(gradual, key=loss) if gradual else min(pairs, key=self._surprise))
            groups = _joined(groups, pair)
        now = self._evidence(groups)
        for pair in combinations(groups, 2):
            self._rounds.monitor.record(
                "comparing",
                steps=[int(np.isin(self._labels, each).sum()) for each in pair],
                switches=len(self._between(pair)),
                surprise=self._surprise(pair),
                loss=self._loss(groups, now, pair),
            )
        return groups

    def abrupt(self, pair: Pair) -> bool:
        surprise = self._surprise(pair)
        return surprise >= ABRUPT_NATS and surprise * len(self._between(pair)) >= ABRUPT_TOTAL

    def beats(self, groups: list[Group], steady: np.ndarray) -> bool:
        """Whether the chain says more than a gate that is told each episode's `steady` style."""
        rounds, unseen, count = self._rounds, self._unseen, steady.shape[1]
        gate = self._gate_given(rounds.data.per_step(steady.astype(np.float32)))
        fits = np.log((gate * self._fits)[unseen].sum(1) / gate[unseen].sum(1))
        told = rounds.tempering * fits.sum(dtype=float) - self._episodes.sum() * np.log(count)
        gain = (self._evidence(groups) - told) / (rounds.tempering * max(unseen.sum(), 1))
        rounds.monitor.record("comparing", gain_of_switching=float(gain))
        return bool(gain >= SWITCHING_NATS)

    def _gate_given(self, more: np.ndarray) -> np.ndarray:
        rounds, data = self._rounds, self._rounds.data
        rows = StateRows(np.hstack([data.standard_observations(), more]), self._model.posterior)
        sizes = Sizes(HIDDEN, passes(data, 8, BATCH_SIZE, 500, 2500), BATCH_SIZE)
        draws = np.flatnonzero(~self._unseen)
        layers = trained_classifier(rows, draws, sizes, rounds.rng, rounds.monitor)
        return softmax(sweep(partial(outputs_of, layers), rows.states), 1) + LEAST_CHANCE

    def _emissions(self, groups: list[Group], rows: np.ndarray) -> np.ndarray:
        """[row, group]: within a group, the gate picks the policy."""
        members, gate = members_of(groups, self._fits.shape[1]), self._gate[rows]
        return np.log((gate * self._fits[rows]) @ members / (gate @ members))

    def _evidence(self, groups: list[Group]) -> float:
        """Of the unseen episodes, under a chain of these groups."""
        rounds, members = self._rounds, members_of(groups, self._fits.shape[1])
        if not self._episodes.any():
            return 0.0
        return forward_backward(
            rounds.tempering * self._emissions(groups, self._unseen),
            rounds.data.lengths[self._episodes],
            estimated(members.T @ self._model.counts @ members, rounds.least_stay),
        ).evidence.sum(dtype=float)

    def _loss(self, groups: list[Group], now: float, pair: Pair) -> float:
        steps = min(np.isin(self._labels[self._unseen], each).sum() for each in pair)
        lost = (now - self._evidence(_joined(groups, pair))) / self._rounds.tempering
        return float(lost / max(steps, self._rounds.window))

    def _between(self, pair: Pair) -> np.ndarray:
        """The first rows after the switches from either to the other."""
        sides = np.isin(self._labels[self._switches - [[1], [0]]], pair[0]).sum(0)
        within = np.isin(self._labels[self._switches - [[1], [0]]], sum(pair, ())).all(0)
        return self._switches[within & (sides == 1)]

    def _adjacency(self, pair: Pair) -> float:
        return len(self._between(pair)) / min(self._segments[list(each)].sum() for each in pair)

    def _surprise(self, pair: Pair) -> float:
        """What the gate loses at the median switch. It foresees a phase, but not a new player."""
        if not len(rows := self._between(pair)):
            return 0.0
        first, second, both = self._emissions([*pair, sum(pair, ())], rows).T
        return float(
            np.median(np.where(np.isin(self._labels[rows], pair[0]), first, second) - both)
        )


def members_of(groups: list[Group], states: int) -> np.ndarray:
    """[state, group]"""
    return np.array([[state in each for each in groups] for state in range(states)], np.float32)


def _joined(groups: list[Group], pair: Pair) -> list[Group]:
    return [*(each for each in groups if each not in pair), pair[0] + pair[1]]
