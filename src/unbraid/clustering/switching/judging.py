"""Which states of the chain are one style, and whether any style really switches.

A chain with spare states gives them to the phases of a style: its start, its gaits, its falls. So
it is held against a gate, which picks among the same policies from the state alone. The reasons
for the thresholds are in docs/switching.md.
"""

from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from unbraid.clustering.cloner import BATCH_SIZE
from unbraid.clustering.survey import HIDDEN
from unbraid.clustering.switching.chain import evidence_of
from unbraid.clustering.switching.handovers import styles_by_segment
from unbraid.clustering.switching.rounds import Model, Rounds
from unbraid.clustering.timeline import Timeline
from unbraid.clustering.transitions import estimated
from unbraid.nn.mlp import outputs_of
from unbraid.training.classifying import StateRows, trained_classifier
from unbraid.training.loop import Sizes, sweep
from unbraid.training.optimiser import passes

ABRUPT_NATS = 1.0
SMOOTH_NATS = 0.3
LEAST_SWITCHES = 6
LEAST_MEETING = 0.1
DISTINCT_NATS = 0.06  # A step of the rarer style.
SWITCHING_NATS = 0.01  # A step.
LEAST_SHARE = 0.02  # Of the steps. A rarer group must lose as much as one of this size.
PLAIN_SHARE = 0.1  # Of the episodes.
LEAST_CHANCE = 1e-6

Group = tuple[int, ...]  # Of states.
Pair = tuple[Group, Group]


class Difference(NamedTuple):
    """What is lost if the gate picks between two groups."""

    switches: int
    meeting: float  # Those, over the segments of the group that has fewer.
    surprise: float  # Just after the median switch. A gate foresees a phase, but no new player.
    lost: float  # Of the unseen steps' evidence.
    steps: int  # Unseen ones, of the rarer group.
    share: float  # Of all steps, likewise.
    stay: float  # Its mean segment, over the least that the transitions allow.

    @property
    def is_scrap(self) -> bool:
        return self.share < LEAST_SHARE / 2

    @property
    def suddenness(self) -> float:
        """From 1, one takes over from the other. A few stray switches prove nothing."""
        enough = min(self.switches / LEAST_SWITCHES, self.meeting / LEAST_MEETING, 1)
        return self.surprise / ABRUPT_NATS * enough**2

    @property
    def strength(self) -> float:
        """Two styles reach 1, by either sign or by both together."""
        if self.is_scrap and self.stay < 1:
            # It catches outliers, and would grow into the tails of a style.
            return 0.0
        return self.suddenness + max(self.lost / self.steps / DISTINCT_NATS, 0)

    @property
    def turn(self) -> tuple[bool, bool, float]:
        """Joined early, a scrap would bridge two styles, and so might groups that never meet."""
        return self.is_scrap, self.meeting < LEAST_MEETING, self.lost


class Judge:
    def __init__(self, rounds: Rounds, model: Model, unseen: np.ndarray) -> None:
        """`unseen` flags the episodes that the model's policies did not learn from."""
        self._rounds, self._model, data = rounds, model, rounds.data
        self._episodes, self._unseen = unseen, data.per_step(unseen)
        self._fits, self._labels = np.exp(model.emissions), model.posterior.argmax(1)
        self._switches = np.setdiff1d(np.flatnonzero(np.diff(self._labels)) + 1, data.starts)
        self.abrupt = False  # Whether some of `groups` take over from each other so.

    @cached_property
    def _gate(self) -> np.ndarray:
        return self._gate_given(np.zeros((self._rounds.data.steps, 0), np.float32))

    def groups(self, wanted: int | None) -> list[Group]:
        """The distinct styles, or at most `wanted`."""
        groups: list[Group] = [(state,) for state in np.unique(self._labels).tolist()]
        found: dict[Pair, Difference] = {}
        while len(groups) > 1:
            now = self._evidence(groups)
            # Joining one pair hardly changes what another would gain.
            found = {
                pair: found.get(pair) or self._difference(groups, now, pair)
                for pair in combinations(groups, 2)
            }
            alike = [pair for pair in found if found[pair].strength < 1]
            if len(groups) <= (wanted or 1) or not (alike or wanted):
                break
            if alike:
                groups = _joined(groups, min(alike, key=lambda pair: found[pair].turn))
            else:
                groups = _joined(groups, min(found, key=lambda pair: found[pair].strength))
        self.abrupt = len(groups) > 1 and any(each.suddenness >= 1 for each in found.values())
        for each in found.values():
            self._rounds.monitor.record("comparing", **each._asdict(), distinct=each.strength >= 1)
        return groups

    def is_plain(self, groups: list[Group]) -> bool:
        """Whether styles take over abruptly, and in more episodes than a few odd ones."""
        styles = members_of(groups, self._fits.shape[1]).argmax(1)[self._labels]
        rows = self._switches[styles[self._switches] != styles[self._switches - 1]]
        data = self._rounds.data
        return self.abrupt and len(np.unique(data.owners(rows))) >= PLAIN_SHARE * data.episodes

    def timeline(self, groups: list[Group]) -> Timeline:
        """The groups' posterior, for Baum-Welch to go on from."""
        lengths, members = self._rounds.data.lengths, members_of(groups, self._fits.shape[1])
        if not self.abrupt:
            # Here a new player comes as smoothly as a new phase.
            return Timeline.of_steps(lengths, self._model.posterior @ members + 1e-9)
        states, rows = Timeline.of_steps(lengths, self._model.posterior), self._switches
        changes, smooth = self._labels[rows - [[1], [0]]].T, np.zeros(len(rows), bool)
        for before, after in np.unique(changes, axis=0).tolist():
            own = (changes == (before, after)).all(1)
            if own.sum() >= LEAST_SWITCHES:
                smooth[own] = self._surprise(((before,), (after,)), rows[own]) < SMOOTH_NATS
        return styles_by_segment(states, members, np.isin(states.segment_firsts, rows[smooth]))

    def beats(self, groups: list[Group], steady: np.ndarray) -> bool:
        """Whether the chain says more than a gate that is told each episode's `steady` style."""
        if len(self._switches) < LEAST_SWITCHES:
            return False
        rounds, unseen, count = self._rounds, self._unseen, steady.shape[1]
        gate = self._gate_given(rounds.data.per_step(steady.astype(np.float32)))
        fits = np.log((gate * self._fits)[unseen].sum(1) / gate[unseen].sum(1))
        # Naming an episode's style costs no more than the chain pays for its first.
        naming = self._episodes.sum() * np.log(min(count, len(groups)))
        told = rounds.tempering * fits.sum(dtype=float) - naming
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
        return evidence_of(
            rounds.tempering * self._emissions(groups, self._unseen),
            rounds.data.lengths[self._episodes],
            estimated(members.T @ self._model.counts @ members, rounds.least_stay),
        )

    def _difference(self, groups: list[Group], now: float, pair: Pair) -> Difference:
        rounds, labels, rows = self._rounds, self._labels[self._unseen], self._between(pair)
        rarer = min(np.isin(labels, each).sum() for each in pair)
        steps = max(rarer, LEAST_SHARE * len(labels), rounds.window)
        lost = (now - self._evidence(_joined(groups, pair))) / rounds.tempering
        firsts = self._labels[np.union1d(self._switches, rounds.data.starts)]
        meeting = len(rows) / min(np.isin(firsts, each).sum() for each in pair)
        own = min((np.isin(self._labels, each) for each in pair), key=np.sum)
        stay = own.sum() / (own[0] + (own[1:] > own[:-1]).sum()) / rounds.least_stay
        sizes = int(steps), float(own.mean()), float(stay)
        return Difference(len(rows), float(meeting), self._surprise(pair, rows), lost, *sizes)

    def _surprise(self, pair: Pair, rows: np.ndarray) -> float:
        first, second, both = self._emissions([*pair, sum(pair, ())], rows).T
        surprises = np.where(np.isin(self._labels[rows], pair[0]), first, second) - both
        return float(np.median(surprises)) if len(rows) else 0.0

    def _between(self, pair: Pair) -> np.ndarray:
        """The first rows after the switches from either to the other."""
        sides = np.isin(self._labels[self._switches - [[1], [0]]], pair[0]).sum(0)
        within = np.isin(self._labels[self._switches - [[1], [0]]], sum(pair, ())).all(0)
        return self._switches[within & (sides == 1)]


def members_of(groups: list[Group], states: int) -> np.ndarray:
    """[state, group]"""
    return np.array([[state in each for each in groups] for state in range(states)], np.float32)


def _joined(groups: list[Group], pair: Pair) -> list[Group]:
    return [*(each for each in groups if each not in pair), pair[0] + pair[1]]
