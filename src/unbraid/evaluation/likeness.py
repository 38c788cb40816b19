"""Compares the rollouts of a style's policy with the recorded episodes of that style."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GroupKFold, cross_val_score

from unbraid.data.actions import ActionSpace
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Habits, Likeness

MAX_STEPS = 50_000  # Of either side. An episode is cut after a tenth of them.
WINDOW = 50
MAX_WINDOWS = 1000
FOLDS = 3
REGIONS = 32
IDLE_FRACTION = 0.25  # A step is idle if its state changes by this fraction of the players' mean.
FREEZE_FACTOR = 2


class Play(NamedTuple):
    """One episode's standardised states and encoded actions."""

    states: np.ndarray
    actions: np.ndarray

    @property
    def moves(self) -> np.ndarray:
        return np.linalg.norm(np.diff(self.states, axis=0), axis=1)

    @property
    def holds(self) -> np.ndarray:
        """The lengths of the runs of one action."""
        changes = np.flatnonzero(np.diff(self.actions, axis=0).any(1)) + 1
        return np.diff([0, *changes, len(self.actions)])


def recorded_plays(
    data: Trajectories, labels: np.ndarray, style: int, rng: np.random.Generator
) -> list[Play]:
    """Samples some of a style's episodes, without the steps whose action is unknown."""
    limit = min(MAX_STEPS, data.chunk_rows)
    episodes = rng.permutation(np.flatnonzero((labels == style) & data.has_actions))
    lengths, plays = np.minimum(data.lengths[episodes], MAX_STEPS // 10), []
    for episode, length in zip(episodes[lengths.cumsum() - lengths < limit], lengths, strict=False):
        rows = data.starts[episode] + np.arange(length)
        if len(rows := rows[data.action_known[rows]]):
            plays.append(Play(data.states(rows), data.encoded_actions(rows)))
    return plays


def likeness(
    space: ActionSpace, players: Sequence[Play], bot: Sequence[Play], rng: np.random.Generator
) -> Likeness | None:
    """Returns None if either side has no episode of two steps."""
    players, bot = ([play for play in side if len(play.states) > 1] for side in (players, bot))
    if not (players and bot):
        return None
    still = IDLE_FRACTION * float(np.concatenate([play.moves for play in players]).mean())
    return Likeness(
        players=habits(space, players, still),
        bot=habits(space, bot, still),
        overlap=overlap(players, bot, rng),
        classifier_accuracy=classifier_accuracy(space, players, bot, rng),
        frozen=frozen_fraction(players, bot, still),
    )


def habits(space: ActionSpace, plays: Sequence[Play], still: float) -> Habits:
    holds = np.concatenate([play.holds for play in plays])
    moves = np.concatenate([play.moves for play in plays])
    jerks = np.vstack([np.diff(play.actions[:, list(space.continuous)], 2, 0) for play in plays])
    return Habits(
        mean_hold=float(holds.mean()),
        taps=float(np.mean(holds == 1)),
        switch_rate=(len(holds) - len(plays)) / len(moves),
        idle=float(np.mean(moves <= still)),
        jerk=float(np.abs(jerks).mean()) if jerks.size else None,
    )


def overlap(players: Sequence[Play], bot: Sequence[Play], rng: np.random.Generator) -> float:
    """Returns the shared fraction of two histograms, over regions around recorded states."""
    sides = [np.vstack([play.states for play in side]) for side in (players, bot)]
    centres = rng.choice(sides[0], REGIONS)
    regions = (cdist(states, centres).argmin(1) for states in sides)
    return float(np.minimum(*(np.bincount(x, minlength=REGIONS) / len(x) for x in regions)).sum())


def frozen_fraction(players: Sequence[Play], bot: Sequence[Play], still: float) -> float:
    """Returns the fraction of rollouts that stop for far longer than any recorded episode does."""

    def longest_stops(play: Play) -> tuple[int, int]:
        moved = np.flatnonzero(play.moves > still) + 1
        return play.holds.max(), np.diff([0, *moved, len(play.states)]).max()

    recorded, played = (np.array(list(map(longest_stops, side))) for side in (players, bot))
    # If players often stop for a whole episode, the log sets no limit on such stops.
    lengths = np.array([len(play.states) for play in players])
    is_limited = np.average(recorded == lengths[:, None], 0, lengths) < 0.1
    limits = np.maximum(FREEZE_FACTOR * recorded.max(0), WINDOW)
    return float(((played > limits) & is_limited).any(1).mean())


def classifier_accuracy(
    space: ActionSpace, players: Sequence[Play], bot: Sequence[Play], rng: np.random.Generator
) -> float | None:
    """Returns how often a forest tells the two sides apart, in windows of held-out episodes."""
    length = int(
        min(WINDOW, *(np.median([len(x.states) for x in side]) for side in (players, bot)))
    )
    sides = [
        [(episode, x) for episode, play in enumerate(side) for x in _windows(space, play, length)]
        for side in (players, bot)
    ]
    count, folds = min(MAX_WINDOWS, *map(len, sides)), []
    sides = [[side[i] for i in rng.permutation(len(side))[:count]] for side in sides]
    for side in sides:
        episodes = np.unique([episode for episode, _ in side], return_inverse=True)[1]
        if episodes.max() + 1 < FOLDS:
            return None
        folds += (episodes % FOLDS).tolist()
    features, labels = [x for side in sides for _, x in side], np.repeat([0, 1], count)
    forest = ExtraTreesClassifier(50, min_samples_leaf=2, random_state=int(rng.integers(2**31)))
    options = {"groups": folds, "cv": GroupKFold(FOLDS), "scoring": "balanced_accuracy"}
    return float(cross_val_score(forest, np.array(features), labels, **options).mean())


def _windows(space: ActionSpace, play: Play, length: int) -> list[np.ndarray]:
    """Describes each window by its holds, and by each column's mean, spread and mean change."""
    features = []
    for start in range(0, len(play.states) - length + 1, length):
        window = Play(*(steps[start : start + length] for steps in play))
        columns, holds = np.hstack([window.states, space.as_vectors(window.actions)]), window.holds
        moments = columns.mean(0), columns.std(0), np.abs(np.diff(columns, axis=0)).mean(0)
        features.append(np.hstack([*moments, len(holds), holds.max(), np.sum(holds == 1)]))
    return features
