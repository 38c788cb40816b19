"""Merges hidden states into styles, and tests whether any style really switches.

Spare hidden states learn the phases of a style, such as its start and its falls. So the model is
compared with a gate, which chooses among the same policies from the observation alone. A gate can
predict a change of phase, but not a change of player. docs/clustering.md explains the constants.
"""

from functools import cached_property, partial
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform
from scipy.special import softmax

from unbraid.clustering.geometry import separation
from unbraid.clustering.m_step import BATCH_SIZE, HIDDEN
from unbraid.clustering.search.split_tests import ERROR_RATE
from unbraid.clustering.styles import Split
from unbraid.clustering.switching.baum_welch import HMM, BaumWelch
from unbraid.clustering.switching.forward_backward import log_evidence
from unbraid.clustering.switching.transition_matrix import estimate_transitions
from unbraid.models.mlp import outputs_of
from unbraid.training.budget import steps_for_epochs
from unbraid.training.loop import Trainer, batched_map
from unbraid.training.supervised import fit_state_classifier

ABRUPT_NATS = np.log(2)  # An undecided gate loses at most this.
LOSS_WEIGHT = 2 / 3
MIN_LOSS_PER_SWITCH = -0.3
MIN_SWITCHES = 6
MIN_GAIN_PER_STEP = 0.01
MIN_ABRUPT_FRACTION = 0.1
MIN_PROBABILITY = 1e-6
N_INIT = 30
SWEEPS = 6


class GateTest:
    """Compares a model with a gate. Only hidden states that are ever the most likely count."""

    def __init__(self, trainer: BaumWelch, hmm: HMM, held_out: np.ndarray) -> None:
        data = trainer.data
        self._trainer, self._held_out, self._test_rows = trainer, held_out, data.per_step(held_out)
        states, labels = np.unique(hmm.posterior.argmax(1), return_inverse=True)
        self.n_states, self.posterior = len(states), hmm.posterior[:, states]
        self._emissions = np.exp(hmm.emissions[:, states])
        self._counts = hmm.counts[np.ix_(states, states)]
        self._gate = self._fit_gate(np.zeros((data.steps, 0), np.float32))
        self._openings = np.bincount(labels[data.starts], minlength=len(states))

        firsts = np.union1d(np.flatnonzero(np.diff(labels)) + 1, data.starts)
        # A switch is ignored if the segment before or after it is very short.
        lasting = np.diff(firsts, append=data.steps) >= trainer.window / 8
        rows = np.setdiff1d(firsts[lasting & np.roll(lasting, 1)], data.starts)
        self._switches, self._pairs = rows, labels[rows[:, None] - (1, 0)]
        gate, emissions = (x[rows[:, None], self._pairs] for x in (self._gate, self._emissions))
        self._abrupt = np.log(emissions[:, 1] / np.average(emissions, 1, gate)) > ABRUPT_NATS

    def log_odds(self, abrupt: bool) -> np.ndarray:
        """Returns the log-odds that two hidden states are different styles, for every pair.

        An abrupt switch adds 1, and a smooth one subtracts 1. The held-out log-likelihood that is
        lost if the gate chooses between the two is added, up to a limit for each of their meetings.
        """
        votes, switches = np.zeros((2, *self._counts.shape))
        for pairs in (self._pairs, self._pairs[:, ::-1]):
            np.add.at(votes, tuple(pairs.T), 2 * self._abrupt - 1)
            np.add.at(switches, tuple(pairs.T), 1)
        meetings = switches + np.minimum.outer(self._openings, self._openings)
        # Styles that visit the same places never switch abruptly, so they need a higher limit.
        limits = (0.5 if abrupt else 1.0) * meetings
        return votes + np.clip(LOSS_WEIGHT * self._losses, MIN_LOSS_PER_SWITCH * switches, limits)

    @cached_property
    def _losses(self) -> np.ndarray:
        states, losses = np.arange(self.n_states), np.zeros(self._counts.shape)
        separate = self._log_likelihood(states)
        for first, second in combinations(states, 2):
            merged = self._log_likelihood(np.where(states == second, first, states))
            losses[first, second] = losses[second, first] = separate - merged
        return losses

    def switches_abruptly(self, styles: np.ndarray) -> bool:
        """Returns whether most switches between `styles` are abrupt, in enough episodes."""
        between, data = np.ptp(styles[self._pairs], 1) > 0, self._trainer.data
        rows = self._switches[between & self._abrupt]
        common = len(np.unique(data.episode_of(rows))) >= MIN_ABRUPT_FRACTION * data.episodes
        return common and len(rows) >= max(2 / 3 * between.sum(), MIN_SWITCHES)

    def beats_gate(self, styles: np.ndarray, em_posterior: np.ndarray) -> bool:
        """Returns whether the model beats a gate that also receives each episode's EM posterior."""
        if len(self._switches) < MIN_SWITCHES or not styles.any():
            return False
        trainer, rows = self._trainer, self._test_rows
        gate = self._fit_gate(trainer.data.per_step(em_posterior.astype(np.float32)))
        baseline = np.log(np.average(self._emissions[rows], 1, gate[rows])).sum(dtype=float)
        # The gate is given each episode's style, so it loses log(the smaller number of styles).
        cost = self._held_out.sum() * np.log(min(em_posterior.shape[1], styles.max() + 1))
        gain = self._log_likelihood(styles) - baseline + cost / trainer.tempering
        gain /= max(rows.sum(), 1)
        trainer.monitor.record("comparing", gain_of_switching=float(gain))
        return bool(gain >= MIN_GAIN_PER_STEP)

    def _fit_gate(self, extra_inputs: np.ndarray) -> np.ndarray:
        trainer, data = self._trainer, self._trainer.data
        inputs = np.hstack([data.states(), extra_inputs])
        n_steps = steps_for_epochs(data.steps, 8, BATCH_SIZE, 500, 2500)
        classifier_trainer = Trainer(HIDDEN, n_steps, BATCH_SIZE, trainer.rng, trainer.monitor)
        sampler = np.flatnonzero(~self._test_rows)
        layers = fit_state_classifier(inputs, self.posterior, sampler, classifier_trainer)
        return softmax(batched_map(partial(outputs_of, layers), inputs), 1) + MIN_PROBABILITY

    def _log_likelihood(self, styles: np.ndarray) -> float:
        """Scores the held-out episodes, with the gate choosing the policy within each style."""
        if not self._held_out.any():
            return 0.0
        trainer, gate = self._trainer, self._gate[self._test_rows]
        members = (styles[:, None] == np.unique(styles)).astype(np.float32)
        emissions = np.log((gate * self._emissions[self._test_rows]) @ members / (gate @ members))
        transitions = estimate_transitions(members.T @ self._counts @ members, trainer.min_stay)
        lengths = trainer.data.lengths[self._held_out]
        return log_evidence(trainer.tempering * emissions, lengths, transitions) / trainer.tempering


def merge_states(log_odds: np.ndarray, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Returns each hidden state's style. Without `count`, it adds styles while they pass a test."""
    if count:
        return _max_cut(log_odds, min(count, len(log_odds)), rng)[1]
    total, labels = 0.0, np.zeros(len(log_odds), int)
    for styles in range(2, len(log_odds) + 1):
        cut = _max_cut(log_odds, styles, rng)
        if _p_value(cut[0] - total, len(log_odds)) > ERROR_RATE:
            break
        total, labels = cut
    return labels


def tree_of_styles(
    log_odds: np.ndarray, gains: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, tuple[Split, ...]]:
    """Returns a `Tree`'s ancestors and splits. `gains` and `labels` have a row for each segment."""
    if len(log_odds) == 1:
        return np.zeros((1, 1), int), ()
    hierarchy = linkage(squareform(log_odds - log_odds.min(), checks=False), "average")
    ancestors, splits = cut_tree(hierarchy)[:, ::-1], []
    for parents, children in zip(ancestors.T, ancestors.T[1:], strict=False):
        divided = (parents[:, None] == parents) & (children[:, None] != children)
        node, side = divided.any(1), divided[divided.any(1).argmax()]
        p_value = _p_value(log_odds[divided].sum() / 2, len(log_odds))
        distance = separation(gains[node[labels]][:, node], side[labels[node[labels]]])
        splits.append(Split("actions", p_value, distance, p_value <= ERROR_RATE))
    return ancestors, tuple(splits)


def _p_value(log_odds: float, states: int) -> float:
    """Corrects for the 2 ** `states` ways to choose a side."""
    return float(np.exp(min(states * np.log(2) - log_odds, 0)))


def _max_cut(weights: np.ndarray, count: int, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """Returns the greatest weight between `count` parts that local search finds, and the labels."""
    cuts = []
    for _ in range(N_INIT):
        labels = rng.permutation(len(weights)) % count
        for state in np.tile(rng.permutation(len(weights)), SWEEPS):
            if (labels == labels[state]).sum() > 1:
                labels[state] = np.bincount(labels, weights[state]).argmin()
        cuts.append((float(weights[labels[:, None] != labels].sum() / 2), labels))
    return max(cuts, key=lambda cut: cut[0])
