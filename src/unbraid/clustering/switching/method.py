"""Styles that change within an episode: a hidden Markov model whose emissions are policies."""

from copy import deepcopy
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field, structs, to_builtins

from unbraid.clustering.base import MAX_STYLES, Clusterer
from unbraid.clustering.crossfit import HeldOutFits
from unbraid.clustering.e_step import EStep
from unbraid.clustering.em import EM
from unbraid.clustering.occupancy import FREQUENCIES, random_frequencies
from unbraid.clustering.sample import Sample
from unbraid.clustering.styles import Styles
from unbraid.clustering.switching.baum_welch import Model, Rounds, even_cuts, first_timeline
from unbraid.clustering.switching.forward_backward import smoothed
from unbraid.clustering.switching.state_merging import coloured, tree_of_styles
from unbraid.clustering.switching.state_tests import PLAIN_LOSS, SUBTLE_LOSS, Judge
from unbraid.clustering.tree import Tree
from unbraid.data.chunks import subsample
from unbraid.data.segmenting import cut_at
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import Count

MAX_CLUSTERS = 48
EPISODES_PER_CLUSTER = 4
WINDOW_RANGE = (16, 64)
STATE_RANGE = (4, 12)
STEPS_PER_STATE = 12_000
MAX_ROWS = 250_000
LONGEST_PIECE = 2000
MIN_PIECES = 32
UNSEEN_ONE_IN = 4
FIRST_ROUNDS = 3
MIN_CHANGED = 0.02  # Of the episodes, where the switches are not plain.
NO_SWITCHES = "No switches were found, so each episode has one style, as with em."


class Switching(Clusterer, frozen=True):
    """Too many states from windows, Baum-Welch, a style for each state, and Baum-Welch again.

    Where no switch proves real, the styles are those of `EM`. Fields: docs/settings.md.
    """

    name: ClassVar[str] = "switching"

    window: Annotated[int, Meta(ge=2, le=10**6)] | None = None
    n_states: Annotated[int, Meta(ge=2, le=MAX_CLUSTERS)] | None = field(
        default=None, name="states"
    )
    tempering: Annotated[float, Meta(gt=0, le=1)] | None = None
    max_iter: Count = field(default=14, name="rounds")

    def check(self, data: Trajectories, count: int | None) -> None:
        if count is None or count <= min(self._room(data), MAX_STYLES):
            return
        if data.has_actions.sum() < count <= MAX_STYLES:
            raise InputError(f"{count} styles were asked for. {self._too_short(data)}")
        super().check(data, count)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        for_em, rng = deepcopy(rng), np.random.default_rng(rng.integers(2**63))
        window, room = self._window(data), self._room(data)
        em = EM(tempering=self.tempering)
        if count == 1 or room < (count or 2):
            if count != 1:
                monitor.note(f"No switches were sought. {self._too_short(data)}")
            return self._unswitched(em.find(data, count, for_em, monitor), data)

        sample, origins = _pieces(data, window, rng)
        many = self.n_states or int(np.clip(data.steps // STEPS_PER_STATE, *STATE_RANGE))
        many, most = min(max(many, 2 * (count or 0)), room), min(room, MAX_CLUSTERS)
        while True:
            timeline, tempering = first_timeline(sample, window, many, rng)
            rounds = Rounds(sample, window, self.tempering or tempering, rng, monitor)
            unseen = _unseen(sample, timeline, rng)
            judge = Judge(
                rounds, rounds.run(timeline, FIRST_ROUNDS, sample.per_step(unseen)), unseen
            )
            labels = coloured(apart := judge.apart(PLAIN_LOSS), count, rng)
            if not (plain := judge.is_plain(labels)):
                labels = coloured(apart := judge.apart(SUBTLE_LOSS), count, rng)
            spare = 3 * (labels.max() + 1) <= 2 * many or len(labels) < many
            if count or spare or many >= most:
                break
            many = min(2 * many, most)

        steady = None
        # More styles than episodes cannot but switch.
        if (count or 0) <= data.has_actions.sum() and not plain:
            steady = em.find(data, count, for_em, monitor)
            own = steady.posterior[origins]
            stands = judge.beats(labels, own)
            if not stands and steady.count > 1:
                # Where a window says little and switches are few, whole episodes start better.
                start = Timeline.of_episodes(sample.lengths, own + 1e-9)
                model = rounds.run(start, FIRST_ROUNDS, sample.per_step(unseen))
                judge = Judge(rounds, model, unseen)
                apart, labels = judge.apart(SUBTLE_LOSS), np.arange(len(judge.states))
                stands = judge.beats(labels, own)
            if not stands:
                monitor.note(NO_SWITCHES)
                return self._unswitched(steady, data)
        members = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        start = Timeline.of_steps(sample.lengths, judge.posterior @ members + 1e-9)
        model = rounds.run(start, self.max_iter)
        styles = self._styles(data, model, rounds, members.T @ apart @ members)
        changed = np.bincount(styles.timeline_in(data).segments.episode) > 1
        if steady and changed.mean() < MIN_CHANGED:
            monitor.note(NO_SWITCHES)
            return self._unswitched(steady, data)
        if count and styles.count < count:
            monitor.note(f"Only {styles.count} of the {count} styles are ever the likeliest.")
        return styles

    def _window(self, data: Trajectories) -> int:
        length = np.average(data.lengths, weights=data.lengths)
        return self.window or int(np.clip(min(length / 3, data.steps / MIN_PIECES), *WINDOW_RANGE))

    def _room(self, data: Trajectories) -> int:
        """For how many states there are windows enough."""
        acted = np.logical_or.reduceat(data.action_known, even_cuts(data, self._window(data)))
        return int(acted.sum()) // EPISODES_PER_CLUSTER

    def _too_short(self, data: Trajectories) -> str:
        return (
            f"A style needs {EPISODES_PER_CLUSTER} windows of {self._window(data)} steps, and the "
            "logs have too few. Shorten them with --set switching.window=N."
        )

    def _unswitched(self, styles: Styles, data: Trajectories) -> Styles:
        resolved = structs.replace(self, window=self._window(data))
        return replace(
            styles,
            method=self.name,
            settings=to_builtins(resolved),
            timeline=styles.timeline_in(data),
            transitions=np.eye(styles.count),
        )

    def _styles(
        self, data: Trajectories, model: Model, rounds: Rounds, apart: np.ndarray
    ) -> Styles:
        kept = np.arange(len(model.clones))
        while True:
            clones, moves = [model.clones[at] for at in kept], model.transitions[np.ix_(kept, kept)]
            moves /= moves.sum(1, keepdims=True)
            timeline = smoothed(data, clones, moves, rounds.tempering)
            pieces, labels = cut_at(data, timeline.segment_firsts), timeline.segments.style
            if len(used := np.unique(labels[pieces.has_actions])) == len(kept):
                break
            kept = kept[used]
        order = np.argsort(-np.bincount(labels, pieces.lengths), kind="stable")
        timeline, (acted, judged) = timeline.reordered(order), pieces.with_known_actions()
        sample = Sample.of(acted, rounds.rng)
        own = np.argsort(order)[labels[judged[sample.episodes]]]
        fits, kept = HeldOutFits.of(sample, own, rounds.rng), kept[order]
        per_step = np.pad(fits.per_step, ((0, 0), (0, len(kept) - 1 - own.max())))
        ancestors, splits = tree_of_styles(apart[np.ix_(kept, kept)], per_step, own)
        resolved = structs.replace(self, window=rounds.window, tempering=rounds.tempering)
        return Styles(
            posterior=timeline.episode_posterior,
            held_out_gain=fits.gain,
            fingerprint=data.fingerprint,
            method=self.name,
            settings=to_builtins(resolved),
            clones=tuple(clones[at] for at in order),
            # Where a player is depends on who played before, so it counts for nothing.
            e_step=EStep("exact", rounds.tempering, occupancy_weight=0.0),
            frequencies=random_frequencies(data.state_size, rounds.rng),
            centres=np.zeros((len(kept), 2 * FREQUENCIES), np.float32),
            timeline=timeline,
            transitions=moves[np.ix_(order, order)],
            tree=Tree(timeline.episode_posterior.argmax(1), ancestors, splits),
        )


def _pieces(
    data: Trajectories, window: int, rng: np.random.Generator
) -> tuple[Trajectories, np.ndarray]:
    """A sample of the log with its long episodes cut up, and the episode of each piece."""
    most = min(MAX_ROWS, data.chunk_rows)
    length = max(min(LONGEST_PIECE, min(data.steps, most) // MIN_PIECES), 2 * window)
    pieces = cut_at(data, even_cuts(data, length))
    sample, kept = subsample(pieces, most, np.zeros(pieces.episodes, int), rng)
    return sample, data.episode_of(pieces.starts[kept])


def _unseen(sample: Trajectories, timeline: Timeline, rng: np.random.Generator) -> np.ndarray:
    """Some of the pieces, but never all of those that the first round can learn from."""
    unseen = rng.permutation(sample.episodes) % UNSEEN_ONE_IN == 1
    clustered = sample.episode_of(timeline.firsts[timeline.posterior.any(1)])
    return unseen & ~unseen[clustered].all()
