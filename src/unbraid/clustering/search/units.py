"""The points of the search. A unit is a player with `--group`, and otherwise an episode."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import mannwhitneyu

from unbraid.clustering.embedding.embedder import (
    ACTIVE_STEPS,
    COLUMNS,
    FINAL_SPEED,
    MIN_DISTANCE,
    Embedder,
)
from unbraid.clustering.geometry import (
    UNIFORM_SEPARATION,
    group_means,
    principal_components,
    regress_out,
    separation,
)
from unbraid.clustering.sample import Sample
from unbraid.clustering.styles import Kind
from unbraid.data.indexing import stratified_folds

MAX_COMPONENTS = 48
RESTING_SPEED = 0.8  # An episode that ends below this fraction of its mean speed has come to rest.
ENOUGH_PLAYERS = 12
UNITS_PER_PLAYER = 8  # With fewer players than that, each player is divided into this many units.
OPENINGS_PER_SIDE = 60
RARE_FRACTION = 0.1
MAIN_COLUMNS = (COLUMNS["actions"], COLUMNS["states"])


@dataclass(frozen=True, eq=False)
class Units:
    sample: Sample
    embedder: Embedder
    owners: np.ndarray  # The unit of each sampled episode.
    players: np.ndarray  # The player of each unit.
    embeddings: np.ndarray  # [unit, column]
    durations: np.ndarray  # The active steps of each sampled episode.

    @classmethod
    def of(cls, sample: Sample, embedder: Embedder, embeddings: np.ndarray) -> "Units":
        """Pools the `embeddings` of the sample's episodes."""
        players, durations = sample.players, embeddings[:, ACTIVE_STEPS]
        parts = 1 if players.max() + 1 >= ENOUGH_PLAYERS else UNITS_PER_PLAYER
        keys = players * parts + stratified_folds(players, parts, np.random.default_rng(0))
        keys, owners = np.unique(keys, return_inverse=True)
        pooled = group_means(embeddings, owners, durations)
        return cls(sample, embedder, owners, keys // parts, pooled, durations)

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def steps(self) -> np.ndarray:
        """Each unit's number of active steps."""
        return np.bincount(self.owners, self.durations)

    @cached_property
    def joint(self) -> np.ndarray:
        """The action embedding, beside the state embedding at half the weight."""
        actions, states = (self.embeddings[:, columns] for columns in MAIN_COLUMNS)
        scales = [np.sqrt(points.var(0).sum()) + 1e-6 for points in (actions, states)]
        return np.hstack([actions / scales[0], states / scales[1] / 2])

    def episodes_of(self, members: np.ndarray) -> np.ndarray:
        """Returns the indices of the units' episodes in the sample."""
        return np.flatnonzero(np.isin(self.owners, members))

    def points(self, members: np.ndarray) -> dict[Kind, np.ndarray]:
        """Returns the embeddings to test. The start is regressed out of "states" and "endings"."""
        embeddings = self.embeddings[members]
        points: dict[Kind, np.ndarray] = {"actions": embeddings[:, COLUMNS["actions"]]}
        # An episode that is stopped by a fall or a time limit has no meaningful destination.
        rests = np.median(embeddings[:, FINAL_SPEED]) < RESTING_SPEED
        kinds: tuple[Kind, ...] = ("states", "endings") if rests else ("states",)
        for kind in kinds:
            components = principal_components(embeddings[:, COLUMNS[kind]], MAX_COMPONENTS)
            if components.size:
                points[kind] = regress_out(components, embeddings[:, COLUMNS["start"]])
        return points

    def differ_by_failure(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Returns whether a rare or short side starts like the other side, and then goes wrong."""
        sides = sorted(map(self.episodes_of, (first, second)), key=len)
        short, long = sorted((self.durations[side] for side in sides), key=np.median)
        if min(len(first), len(second)) < RARE_FRACTION * max(len(first), len(second)):
            opening = np.median(short) / 5
        elif np.median(short) < np.quantile(long, 0.1) and mannwhitneyu(long, short).pvalue < 0.001:
            opening = 0.8 * np.quantile(short, 0.2)
        else:
            return False
        sides = [side[:: 1 + len(side) // OPENINGS_PER_SIDE] for side in sides]
        episodes = self.sample.episodes[np.concatenate(sides)]
        rarer = np.arange(len(episodes)) < len(sides[0])
        early = self.embedder.embed_episodes(self.sample.data, episodes, opening)
        whole = self.embedder.embed_episodes(self.sample.data, episodes)
        return not any(_openings_differ(early[:, c], whole[:, c], rarer) for c in MAIN_COLUMNS)


def _openings_differ(opening: np.ndarray, whole: np.ndarray, rarer: np.ndarray) -> bool:
    """Returns whether the openings are separated, or typically show much of the difference."""
    offset = whole[rarer].mean(0) - whole[~rarer].mean(0)
    shown = np.median((opening[rarer] - opening[~rarer].mean(0)) @ offset)
    if shown > (offset @ offset + MIN_DISTANCE**2) / 4:
        return True
    # The chance events that later cause a fall already make the opening slightly different.
    slight = np.linalg.norm(opening[rarer].mean(0) - opening[~rarer].mean(0)) < MIN_DISTANCE
    return separation(opening, rarer) > (3 if slight else 1) * UNIFORM_SEPARATION
