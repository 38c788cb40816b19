"""Styles that change within an episode: a hidden Markov model whose emissions are policies."""

from copy import deepcopy
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field, structs, to_builtins

from unbraid.clustering.base import MAX_STYLES, Clusterer
from unbraid.clustering.crossfit import HeldOutGains
from unbraid.clustering.e_step import EStep
from unbraid.clustering.em import EM
from unbraid.clustering.kernel_means import FREQUENCIES, random_frequencies
from unbraid.clustering.sample import Sample
from unbraid.clustering.styles import Styles, Tree
from unbraid.clustering.switching.baum_welch import HMM, BaumWelch, cluster_windows, even_cuts
from unbraid.clustering.switching.forward_backward import smooth
from unbraid.clustering.switching.state_merging import GateTest, merge_states, tree_of_styles
from unbraid.data.chunks import subsample
from unbraid.data.timeline import Timeline, split_episodes_at
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import Count

MAX_STATES = 48
WINDOWS_PER_STATE = 4
WINDOW_RANGE = (16, 64)
STATE_RANGE = (4, 12)
STEPS_PER_STATE = 12_000
MAX_ROWS = 250_000
LONGEST_PIECE = 2000
MIN_PIECES = 32
HELD_OUT_ONE_IN = 4
INITIAL_ITER = 3
MIN_SWITCHING = 0.02  # Unless the switches are abrupt, this fraction of episodes must have one.
NO_SWITCHES = "No switches were found, so each episode has one style, as with em."


class Switching(Clusterer, frozen=True):
    """Fits more hidden states than there are styles, merges them into styles, and fits again.

    If it finds no switches, it returns the styles of `EM`.
    """

    name: ClassVar[str] = "switching"

    window: Annotated[int, Meta(ge=2, le=10**6)] | None = None
    n_states: Annotated[int, Meta(ge=2, le=MAX_STATES)] | None = field(default=None, name="states")
    tempering: Annotated[float, Meta(gt=0, le=1)] | None = None
    max_iter: Count = field(default=14, name="rounds")

    def check(self, data: Trajectories, count: int | None) -> None:
        if count is None or count <= min(self._capacity(data), MAX_STYLES):
            return
        if data.has_actions.sum() < count <= MAX_STYLES:
            raise InputError(f"{count} styles were asked for. {self._too_short(data)}")
        super().check(data, count)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        em_rng, rng = deepcopy(rng), np.random.default_rng(rng.integers(2**63))
        window, capacity = self._window(data), self._capacity(data)
        em = EM(tempering=self.tempering)
        if count == 1 or capacity < (count or 2):
            if count != 1:
                monitor.note(f"No switches were sought. {self._too_short(data)}")
            return self._without_switches(em.find(data, count, em_rng, monitor), data)

        sample, origins = _sample_pieces(data, window, rng)
        n_states = self.n_states or int(np.clip(data.steps // STEPS_PER_STATE, *STATE_RANGE))
        n_states = min(max(n_states, 2 * (count or 0)), capacity)
        while True:
            timeline, tempering = cluster_windows(sample, window, n_states, rng)
            trainer = BaumWelch(sample, window, self.tempering or tempering, rng, monitor)
            held_out = _hold_out(sample, timeline, rng)
            test = GateTest(trainer, trainer.fit(timeline, INITIAL_ITER, held_out), held_out)
            labels = merge_states(log_odds := test.log_odds(abrupt=True), count, rng)
            if not (abrupt := test.switches_abruptly(labels)):
                labels = merge_states(log_odds := test.log_odds(abrupt=False), count, rng)
            enough = 3 * (labels.max() + 1) <= 2 * n_states or len(labels) < n_states
            if count or enough or n_states >= min(capacity, MAX_STATES):
                break
            n_states = min(2 * n_states, capacity, MAX_STATES)

        em_styles = None
        # If there are more styles than episodes, they must switch.
        if (count or 0) <= data.has_actions.sum() and not abrupt:
            em_styles = em.find(data, count, em_rng, monitor)
            em_posterior = em_styles.posterior[origins]
            switches = test.beats_gate(labels, em_posterior)
            if not switches and em_styles.count > 1:
                # If windows say little and switches are few, whole episodes are a better start.
                start = Timeline.of_episodes(sample.lengths, em_posterior + 1e-9)
                test = GateTest(trainer, trainer.fit(start, INITIAL_ITER, held_out), held_out)
                log_odds, labels = test.log_odds(abrupt=False), np.arange(test.n_states)
                switches = test.beats_gate(labels, em_posterior)
            if not switches:
                monitor.note(NO_SWITCHES)
                return self._without_switches(em_styles, data)
        members = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        start = Timeline.of_steps(sample.lengths, test.posterior @ members + 1e-9)
        hmm = trainer.fit(start, self.max_iter)
        styles = self._styles(data, hmm, trainer, members.T @ log_odds @ members)
        has_switch = np.bincount(styles.timeline_in(data).segments.episode) > 1
        if em_styles and has_switch.mean() < MIN_SWITCHING:
            monitor.note(NO_SWITCHES)
            return self._without_switches(em_styles, data)
        if count and styles.count < count:
            monitor.note(f"Only {styles.count} of the {count} styles are most likely at any step.")
        return styles

    def _window(self, data: Trajectories) -> int:
        length = np.average(data.lengths, weights=data.lengths)
        return self.window or int(np.clip(min(length / 3, data.steps / MIN_PIECES), *WINDOW_RANGE))

    def _capacity(self, data: Trajectories) -> int:
        """Returns the number of hidden states for which the log has enough windows."""
        usable = np.logical_or.reduceat(data.action_known, even_cuts(data, self._window(data)))
        return int(usable.sum()) // WINDOWS_PER_STATE

    def _too_short(self, data: Trajectories) -> str:
        return (
            f"A style needs {WINDOWS_PER_STATE} windows of {self._window(data)} steps, and the "
            "logs have too few. Shorten them with --set switching.window=N."
        )

    def _without_switches(self, styles: Styles, data: Trajectories) -> Styles:
        return replace(
            styles,
            method=self.name,
            settings=to_builtins(structs.replace(self, window=self._window(data))),
            timeline=styles.timeline_in(data),
            transitions=np.eye(styles.count),
        )

    def _styles(
        self, data: Trajectories, hmm: HMM, trainer: BaumWelch, log_odds: np.ndarray
    ) -> Styles:
        """Labels the whole log, and drops any style that gets no segment."""
        kept, rng, tempering = np.arange(len(hmm.clones)), trainer.rng, trainer.tempering
        while True:
            clones, transitions = [hmm.clones[i] for i in kept], hmm.transitions[np.ix_(kept, kept)]
            transitions /= transitions.sum(1, keepdims=True)
            timeline = smooth(data, clones, transitions, tempering)
            segments, labels = (
                split_episodes_at(data, timeline.segment_firsts),
                timeline.segments.style,
            )
            if len(used := np.unique(labels[segments.has_actions])) == len(kept):
                break
            kept = kept[used]
        order = np.argsort(-np.bincount(labels, segments.lengths), kind="stable")
        timeline, kept = timeline.reordered(order), kept[order]
        known, with_actions = segments.with_known_actions()
        sample = Sample.of(known, rng)
        sampled = np.argsort(order)[labels[with_actions[sample.episodes]]]
        gains = HeldOutGains.of(sample, sampled, rng)
        per_step = np.pad(gains.per_step, ((0, 0), (0, len(kept) - 1 - sampled.max())))
        ancestors, splits = tree_of_styles(log_odds[np.ix_(kept, kept)], per_step, sampled)
        return Styles(
            posterior=timeline.episode_posterior,
            held_out_gain=gains.mixture_gain,
            fingerprint=data.fingerprint,
            method=self.name,
            settings=to_builtins(structs.replace(self, window=trainer.window, tempering=tempering)),
            clones=tuple(clones[i] for i in order),
            # The states of a segment depend on who played before, so occupancy is ignored.
            e_step=EStep("exact", tempering, occupancy_weight=0.0),
            frequencies=random_frequencies(data.state_size, rng),
            centres=np.zeros((len(kept), 2 * FREQUENCIES), np.float32),
            timeline=timeline,
            transitions=transitions[np.ix_(order, order)],
            tree=Tree(timeline.episode_posterior.argmax(1), ancestors, splits),
        )


def _sample_pieces(
    data: Trajectories, window: int, rng: np.random.Generator
) -> tuple[Trajectories, np.ndarray]:
    """Returns a sample of the log with its long episodes cut up, and each piece's episode."""
    max_rows = min(MAX_ROWS, data.chunk_rows)
    length = max(min(LONGEST_PIECE, min(data.steps, max_rows) // MIN_PIECES), 2 * window)
    pieces = split_episodes_at(data, even_cuts(data, length))
    sample, kept = subsample(pieces, max_rows, np.zeros(pieces.episodes, int), rng)
    return sample, data.episode_of(pieces.starts[kept])


def _hold_out(sample: Trajectories, timeline: Timeline, rng: np.random.Generator) -> np.ndarray:
    """Flags some pieces, unless that would leave the first iteration nothing to train on."""
    held_out = rng.permutation(sample.episodes) % HELD_OUT_ONE_IN == 1
    clustered = sample.episode_of(timeline.firsts[timeline.posterior.any(1)])
    return held_out & ~held_out[clustered].all()
