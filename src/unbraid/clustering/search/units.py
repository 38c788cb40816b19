"""The units that get a style, which are players or else episodes, as points in the views."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import mannwhitneyu

from unbraid.clustering.embedding.embedder import COLUMNS, DURATION, RESOLUTION, SLOWING, Embedder
from unbraid.clustering.geometry import (
    SLICES,
    means_of,
    principal_components,
    separation,
    unexplained,
)
from unbraid.clustering.sample import Sample, players_of
from unbraid.clustering.tree import Kind
from unbraid.data.indexing import deal_folds

MAX_COMPONENTS = 48
SETTLING = 0.8  # Episodes that end below this share of their usual speed have arrived somewhere.
ENOUGH_PLAYERS = 12
PARTS = 8
OPENINGS_PER_SIDE = 60
FEW = 0.1  # Of another style's units.
LASTING: tuple[Kind, ...] = ("actions", "states")


@dataclass(frozen=True, eq=False)
class Units:
    """Those of a sample. `owners` has the unit of each of its episodes."""

    sample: Sample
    views: Embedder
    owners: np.ndarray
    players: np.ndarray  # Of the units.
    features: np.ndarray  # [unit, column of `Embedder.of`]
    durations: np.ndarray  # Of the episodes, in active steps.

    @classmethod
    def of(cls, sample: Sample, views: Embedder, features: np.ndarray) -> "Units":
        """`features` are those of the sample's episodes."""
        players = np.unique(players_of(sample.data)[sample.episodes], return_inverse=True)[1]
        # Too few players to show a gap are each divided into several units.
        parts = 1 if players.max() + 1 >= ENOUGH_PLAYERS else PARTS
        keys = players * parts + deal_folds(players, parts, np.random.default_rng(0))
        keys, owners = np.unique(keys, return_inverse=True)
        durations = features[:, DURATION]
        pooled = means_of(features, owners, durations)
        return cls(sample, views, owners, keys // parts, pooled, durations)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def steps(self) -> np.ndarray:
        """Each unit's active ones."""
        return np.bincount(self.owners, self.durations)

    @cached_property
    def joint(self) -> np.ndarray:
        """How they act and, at half the weight, where they go."""
        actions, states = (self.features[:, COLUMNS[kind]] for kind in LASTING)
        scales = [np.sqrt(each.var(0).sum()) + 1e-6 for each in (actions, states)]
        return np.hstack([actions / scales[0], states / scales[1] / 2])

    def episodes_of(self, members: np.ndarray) -> np.ndarray:
        """As places in the sample."""
        return np.flatnonzero(np.isin(self.owners, members))

    def voted(self, members: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """So that all the units of a player have one label."""
        players = np.unique(self.players[members], return_inverse=True)[1]
        return means_of(np.eye(labels.max() + 1)[labels], players, np.ones(len(labels))).argmax(1)[
            players
        ]

    def points(self, members: np.ndarray) -> dict[Kind, np.ndarray]:
        """Their views. Where they go and end is taken less what their start state explains."""
        features = self.features[members]
        points: dict[Kind, np.ndarray] = {"actions": features[:, COLUMNS["actions"]]}
        # A fall or a time limit stops an episode in mid-stride, so it has no destination.
        arrives = np.median(features[:, SLOWING]) < SETTLING
        kinds: tuple[Kind, ...] = ("states", "endings") if arrives else ("states",)
        for kind in kinds:
            components = principal_components(features[:, COLUMNS[kind]], MAX_COMPONENTS)
            if components.size:
                points[kind] = unexplained(components, features[:, COLUMNS["start"]])
        return points

    def differ_by_accident(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether one side's episodes begin as the other's do, and then meet with a mishap.

        Such episodes are either short or few.
        """
        sides = sorted(map(self.episodes_of, (first, second)), key=len)
        short, long = sorted((self.durations[each] for each in sides), key=np.median)
        if min(len(first), len(second)) < FEW * max(len(first), len(second)):
            opening = np.median(short) / 5
        elif np.median(short) < np.quantile(long, 0.1) and mannwhitneyu(long, short).pvalue < 0.001:
            opening = 0.8 * np.quantile(short, 0.2)
        else:
            return False
        sides = [each[:: 1 + len(each) // OPENINGS_PER_SIDE] for each in sides]
        episodes = self.sample.episodes[np.concatenate(sides)]
        fewer = np.arange(len(episodes)) < len(sides[0])
        early, whole = (
            self.views.of_some(self.sample.data, episodes, at) for at in (opening, np.inf)
        )
        views = (COLUMNS[kind] for kind in LASTING)
        return not any(_shows_early(early[:, at], whole[:, at], fewer) for at in views)


def _shows_early(opening: np.ndarray, whole: np.ndarray, fewer: np.ndarray) -> bool:
    """Whether the openings lie apart, or a typical one has a good part of the whole difference."""
    apart = whole[fewer].mean(0) - whole[~fewer].mean(0)
    shown = np.median((opening[fewer] - opening[~fewer].mean(0)) @ apart)
    # The luck that later fells an agent leaves a faint trace at once, so faint traces need more.
    faint = np.linalg.norm(opening[fewer].mean(0) - opening[~fewer].mean(0)) < RESOLUTION
    least = 3 * SLICES if faint else SLICES
    return bool(shown > (apart @ apart + RESOLUTION**2) / 4 or separation(opening, fewer) > least)
