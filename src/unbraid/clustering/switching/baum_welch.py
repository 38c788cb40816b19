"""Baum-Welch on a sample of the log, from clusters of short windows."""

from dataclasses import dataclass

import numpy as np

from unbraid.clustering.linear_policies import LinearPolicies
from unbraid.clustering.m_step import LEARNING_RATE, STAGE, MStep
from unbraid.clustering.mixture import HIDDEN, RANK
from unbraid.clustering.sample import Sample
from unbraid.clustering.switching.forward_backward import MAX_NATS, emissions_of, forward_backward
from unbraid.clustering.switching.transition_matrix import estimated, sticky
from unbraid.data.indexing import positions
from unbraid.data.segmenting import cut_at
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

FIRST_STAY = 4  # Windows.
MIN_ROUNDS = 3
RATE_OF_CHOICES = 1.5e-2  # One choice says little, so the policies must be sharper than EM's.
SETTLED_SHARE = 0.002  # Of the steps change their style in a round.


@dataclass(frozen=True, eq=False)
class Model:
    clones: tuple[Policy, ...]
    transitions: np.ndarray
    emissions: np.ndarray  # [step, style], not tempered.
    posterior: np.ndarray
    counts: np.ndarray  # Expected transitions.


def even_cuts(data: Trajectories, length: int) -> np.ndarray:
    """The first rows of equal pieces of each episode: from `length` steps to twice that."""
    counts = np.maximum(data.lengths // length, 1)
    starts, lengths, shares = (
        np.repeat(each, counts) for each in (data.starts, data.lengths, counts)
    )
    return starts + positions(counts) * lengths // shares


def first_timeline(
    data: Trajectories, window: int, count: int, rng: np.random.Generator
) -> tuple[Timeline, float]:
    """Up to `count` clusters of some windows, with zeros for the others; and the tempering."""
    windows = cut_at(data, even_cuts(data, window))
    acted, judged = windows.with_known_actions()
    sample = Sample.of(acted, rng)
    linear = LinearPolicies(sample)
    labels = np.unique(linear.clusters(min(count, len(sample)), rng), return_inverse=True)[1]
    posterior = np.zeros((windows.episodes, labels.max() + 1))
    posterior[judged[sample.episodes], labels] = 1
    return Timeline.of_episodes(windows.lengths, posterior), linear.tempering(labels)


def _mean_stays(posterior: np.ndarray) -> np.ndarray:
    """For how many steps on end each state is the likeliest. Infinite if it never is."""
    labels, count = posterior.argmax(1), posterior.shape[1]
    visits = np.bincount(labels[np.diff(labels, prepend=-1) != 0], minlength=count)
    return np.where(visits, np.bincount(labels, minlength=count) / visits.clip(1), np.inf)


@dataclass(frozen=True, eq=False)
class Rounds:
    data: Trajectories
    window: int
    tempering: float
    rng: np.random.Generator
    monitor: Monitor

    @property
    def least_stay(self) -> float:
        return max(self.window / 2, 2)

    def run(self, timeline: Timeline, rounds: int, unseen: np.ndarray | None = None) -> Model:
        """At most so many rounds. The policies do not learn from the steps that `unseen` flags."""
        data, count = self.data, timeline.posterior.shape[1]
        taught = data if unseen is None else data.replace(action_known=data.action_known & ~unseen)
        rate = LEARNING_RATE if data.action_space.continuous else RATE_OF_CHOICES
        m_step = MStep(data, count, HIDDEN, RANK, self.rng, self.monitor, rate)
        transitions = sticky(count, 1 / (FIRST_STAY * self.window))
        # States that are yet to be judged by their first steps must begin exactly.
        labels, most_nats = np.full(data.steps, -1), MAX_NATS if unseen is None else np.inf
        dropped = np.zeros(count, bool)
        with self.monitor.progress(STAGE, rounds * m_step.steps) as advance:
            for done in range(1, rounds + 1):
                clones = m_step.fitted(taught, timeline, advance)
                emissions = emissions_of(data, clones)
                while True:
                    emissions[:, dropped] = -np.inf
                    tempered = np.maximum(self.tempering * emissions, -most_nats)
                    found = forward_backward(tempered, data.lengths, transitions)
                    stays = _mean_stays(found.posterior)
                    spare = unseen is not None and done > 1 and dropped.sum() < (count - 1) // 2
                    if not spare or stays.min() >= self.least_stay / 2:
                        break
                    # It fits one moment of a stride, and would join all the players who have it.
                    dropped[stays.argmin()] = True
                transitions = estimated(found.counts, self.least_stay)
                timeline = Timeline.of_steps(data.lengths, found.posterior)
                labels, before = found.posterior.argmax(1), labels
                if done >= MIN_ROUNDS and np.mean(labels != before) < SETTLED_SHARE:
                    advance((rounds - done) * m_step.steps)
                    break
        return Model(clones, transitions, emissions, found.posterior, found.counts)
