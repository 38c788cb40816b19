"""Which states of the chain are different styles, and whether any style really switches.

A chain with spare states gives them to the phases of a style: its start, its gaits, its falls. So
it is held against a gate, which picks among the same policies from the state alone. A gate
foresees a phase, but not a new player. The reasons for the constants are in docs/switching.md.
"""

from functools import cached_property, partial
from itertools import combinations

import numpy as np
from scipy.special import softmax

from unbraid.clustering.m_step import BATCH_SIZE
from unbraid.clustering.mixture import HIDDEN
from unbraid.clustering.switching.baum_welch import Model, Rounds
from unbraid.clustering.switching.forward_backward import evidence_of
from unbraid.clustering.switching.transition_matrix import estimated
from unbraid.models.mlp import outputs_of
from unbraid.training.budget import steps_for_epochs
from unbraid.training.classifier import StateRows, fit_state_classifier
from unbraid.training.loop import Sizes, batched_map

ABRUPT_NATS = np.log(2)  # More than a gate loses by tossing a coin.
LOSS_WEIGHT = 2 / 3
MAX_GAIN = -0.3  # For each switch.
# Styles that share their states never switch abruptly. Only then may the loss outweigh the votes.
PLAIN_LOSS, SUBTLE_LOSS = 0.5, 1.0
MIN_SWITCHES = 6
SWITCHING_NATS = 0.01  # A step.
PLAIN_SHARE = 0.1  # Of the episodes.
MIN_CHANCE = 1e-6


class Judge:
    """States are those that are ever the likeliest. `styles` has a style for each of them."""

    def __init__(self, rounds: Rounds, model: Model, unseen: np.ndarray) -> None:
        """`unseen` flags the episodes that the model's policies did not learn from."""
        self._rounds, self._episodes, data = rounds, unseen, rounds.data
        self.states, labels = np.unique(model.posterior.argmax(1), return_inverse=True)
        self.posterior, self._unseen = model.posterior[:, self.states], data.per_step(unseen)
        self._fits = np.exp(model.emissions[:, self.states])
        self._counts = model.counts[np.ix_(self.states, self.states)]
        self._gate = self._gate_given(np.zeros((data.steps, 0), np.float32))
        self._openings = np.bincount(labels[data.starts], minlength=len(self.states))

        firsts = np.union1d(np.flatnonzero(np.diff(labels)) + 1, data.starts)
        # A flicker between two states is no switch.
        lasting = np.diff(firsts, append=data.steps) >= rounds.window / 8
        rows = np.setdiff1d(firsts[lasting & np.roll(lasting, 1)], data.starts)
        self._rows, self._pairs = rows, labels[rows[:, None] - (1, 0)]
        gate, fits = (each[rows[:, None], self._pairs] for each in (self._gate, self._fits))
        self._abrupt = np.log(fits[:, 1] / np.average(fits, 1, gate)) > ABRUPT_NATS

    def apart(self, most: float) -> np.ndarray:
        """[state, state]: the log-odds that they are two styles.

        An abrupt switch counts 1 for, and a smooth one 1 against. What is lost if the gate picks
        between the two counts too, and at `most` so much for each time that they meet.
        """
        votes, meetings = np.zeros((2, *self._counts.shape))
        for pairs in (self._pairs, self._pairs[:, ::-1]):
            np.add.at(votes, tuple(pairs.T), 2 * self._abrupt - 1)
            np.add.at(meetings, tuple(pairs.T), 1)
        chances = meetings + np.minimum.outer(self._openings, self._openings)
        return votes + np.clip(LOSS_WEIGHT * self._losses, MAX_GAIN * meetings, most * chances)

    @cached_property
    def _losses(self) -> np.ndarray:
        states, losses = np.arange(len(self.states)), np.zeros(self._counts.shape)
        separate = self._evidence(states)
        for first, second in combinations(states, 2):
            joined = self._evidence(np.where(states == second, first, states))
            losses[first, second] = losses[second, first] = separate - joined
        return losses

    def is_plain(self, styles: np.ndarray) -> bool:
        """Whether styles mostly take over abruptly, and in more episodes than a few odd ones."""
        between, data = np.ptp(styles[self._pairs], 1) > 0, self._rounds.data
        rows = self._rows[between & self._abrupt]
        many = len(np.unique(data.episode_of(rows))) >= PLAIN_SHARE * data.episodes
        return many and len(rows) >= max(2 / 3 * between.sum(), MIN_SWITCHES)

    def beats(self, styles: np.ndarray, steady: np.ndarray) -> bool:
        """Whether the chain says more than a gate that is told each episode's `steady` style."""
        if len(self._rows) < MIN_SWITCHES or not styles.any():
            return False
        rounds, unseen = self._rounds, self._unseen
        gate = self._gate_given(rounds.data.per_step(steady.astype(np.float32)))
        told = np.log(np.average(self._fits[unseen], 1, gate[unseen])).sum(dtype=float)
        # Naming an episode's style costs no more than the chain pays for its first.
        naming = self._episodes.sum() * np.log(min(steady.shape[1], styles.max() + 1))
        gain = (self._evidence(styles) - told + naming / rounds.tempering) / max(unseen.sum(), 1)
        rounds.monitor.record("comparing", gain_of_switching=float(gain))
        return bool(gain >= SWITCHING_NATS)

    def _gate_given(self, more: np.ndarray) -> np.ndarray:
        rounds, data = self._rounds, self._rounds.data
        rows = StateRows(np.hstack([data.states(), more]), self.posterior)
        sizes = Sizes(HIDDEN, steps_for_epochs(data.steps, 8, BATCH_SIZE, 500, 2500), BATCH_SIZE)
        sampler = np.flatnonzero(~self._unseen)
        layers = fit_state_classifier(rows, sampler, sizes, rounds.rng, rounds.monitor)
        return softmax(batched_map(partial(outputs_of, layers), rows.states), 1) + MIN_CHANCE

    def _evidence(self, styles: np.ndarray) -> float:
        """Of the unseen episodes, not tempered. Within a style, the gate picks the policy."""
        if not self._episodes.any():
            return 0.0
        rounds, gate = self._rounds, self._gate[self._unseen]
        members = (styles[:, None] == np.unique(styles)).astype(np.float32)
        emissions = np.log((gate * self._fits[self._unseen]) @ members / (gate @ members))
        transitions = estimated(members.T @ self._counts @ members, rounds.least_stay)
        lengths = rounds.data.lengths[self._episodes]
        return evidence_of(rounds.tempering * emissions, lengths, transitions) / rounds.tempering
