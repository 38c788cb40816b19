"""Baum-Welch, which is EM for hidden Markov models. It starts from clusters of short windows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unbraid.clustering.geometry import renumber
from unbraid.clustering.linear_policies import LinearPolicies
from unbraid.clustering.m_step import HIDDEN, LEARNING_RATE, RANK, STAGE, MStep
from unbraid.clustering.sample import Sample
from unbraid.clustering.switching.forward_backward import MAX_NATS, forward_backward, log_emissions
from unbraid.clustering.switching.transition_matrix import estimate_transitions, sticky
from unbraid.data.indexing import ragged_arange
from unbraid.data.timeline import Timeline, split_episodes_at
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

INITIAL_STAY = 4  # At first, a hidden state lasts this many windows on average.
MIN_ITER = 3
DISCRETE_RATE = 1.5e-2  # One discrete action says little, so its policies need faster learning.
TOLERANCE = 0.002  # Iteration stops when a smaller fraction of the steps change their label.


class HMM(NamedTuple):
    clones: tuple[Policy, ...]
    transitions: np.ndarray
    emissions: np.ndarray  # [step, hidden state], in logs and not tempered.
    posterior: np.ndarray
    counts: np.ndarray  # The expected numbers of transitions.


def even_cuts(data: Trajectories, length: int) -> np.ndarray:
    """Cuts each episode into equal pieces of one to two `length`s, and returns their first rows."""
    counts = np.maximum(data.lengths // length, 1)
    starts, lengths, pieces = (np.repeat(x, counts) for x in (data.starts, data.lengths, counts))
    return starts + ragged_arange(counts) * lengths // pieces


def cluster_windows(
    data: Trajectories, window: int, count: int, rng: np.random.Generator
) -> tuple[Timeline, float]:
    """Returns up to `count` clusters, with zeros for unsampled windows, and the tempering."""
    windows = split_episodes_at(data, even_cuts(data, window))
    known, with_actions = windows.with_known_actions()
    sample = Sample.of(known, rng)
    linear = LinearPolicies(sample)
    labels = renumber(linear.cluster(min(count, len(sample.episodes)), rng))
    posterior = np.zeros((windows.episodes, labels.max() + 1))
    posterior[with_actions[sample.episodes], labels] = 1
    return Timeline.of_episodes(windows.lengths, posterior), linear.tempering(labels)


def _mean_stays(posterior: np.ndarray) -> np.ndarray:
    """Returns the mean length of each hidden state's segments, or infinity if it has none."""
    labels, count = posterior.argmax(1), posterior.shape[1]
    visits = np.bincount(labels[np.diff(labels, prepend=-1) != 0], minlength=count)
    return np.where(visits, np.bincount(labels, minlength=count) / visits.clip(1), np.inf)


@dataclass(frozen=True, eq=False)
class BaumWelch:
    data: Trajectories
    window: int
    tempering: float
    rng: np.random.Generator
    monitor: Monitor

    @property
    def min_stay(self) -> float:
        return max(self.window / 2, 2)

    def fit(self, timeline: Timeline, max_iter: int, held_out: np.ndarray | None = None) -> HMM:
        """The policies are not trained on the episodes that `held_out` flags."""
        data, count = self.data, timeline.posterior.shape[1]
        training, max_nats = data, MAX_NATS
        if held_out is not None:
            training = data.replace(action_known=data.action_known & ~data.per_step(held_out))
            max_nats = np.inf  # The test for abrupt switches needs each segment's exact first step.
        rate = LEARNING_RATE if data.action_space.continuous else DISCRETE_RATE
        m_step = MStep(data, count, HIDDEN, RANK, self.rng, self.monitor, rate)
        transitions = sticky(count, 1 / (INITIAL_STAY * self.window))
        labels, dropped = np.full(data.steps, -1), np.zeros(count, bool)
        with self.monitor.progress(STAGE, max_iter * m_step.steps) as advance:
            for n_iter in range(1, max_iter + 1):
                clones = m_step.fit(training, timeline, advance)
                emissions = log_emissions(data, clones)
                while True:
                    emissions[:, dropped] = -np.inf
                    tempered = np.maximum(self.tempering * emissions, -max_nats)
                    smoothed = forward_backward(tempered, data.lengths, transitions)
                    stays = _mean_stays(smoothed.posterior)
                    spare = held_out is not None and n_iter > 1 and dropped.sum() < (count - 1) // 2
                    if not spare or stays.min() >= self.min_stay / 2:
                        break
                    # A brief hidden state fits one moment of a stride, and would link all players.
                    dropped[stays.argmin()] = True
                transitions = estimate_transitions(smoothed.counts, self.min_stay)
                timeline = Timeline.of_steps(data.lengths, smoothed.posterior)
                labels, previous = smoothed.posterior.argmax(1), labels
                if n_iter >= MIN_ITER and np.mean(labels != previous) < TOLERANCE:
                    advance((max_iter - n_iter) * m_step.steps)
                    break
        return HMM(clones, transitions, emissions, *smoothed)
