"""Runs the tests on one node of the tree. Each test gives a candidate split and its p-value."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from unbraid.clustering.crossfit import CrossFit, HeldOutGains
from unbraid.clustering.embedding.embedder import MIN_DISTANCE
from unbraid.clustering.geometry import MIN_UNITS, group_means, renumber, separation, whiten
from unbraid.clustering.linear_policies import LinearPolicies
from unbraid.clustering.search.bimodality import (
    Evidence,
    deep_valley_evidence,
    deepest_valley,
    gap_evidence,
    saddle_evidence,
    valley_evidence,
    valley_p_value,
)
from unbraid.clustering.search.isolation import isolated_clusters, isolation_p_value
from unbraid.clustering.search.units import Units
from unbraid.clustering.styles import Kind
from unbraid.data.indexing import stratified_folds

ERROR_RATE = 0.05  # The chance that a log gets one or more false styles.
TESTS_PER_NODE = 7
MAX_UNITS_FOR_ISOLATION = 512
MIN_UNITS_FOR_POLICIES = 40
MAX_STEPS_FOR_POLICIES = 150
UNITS_PER_DIMENSION = 8
MAX_DIMENSIONS = 12
MIN_NATS = 3.0  # A split by a chance event of probability p gains up to log(1 / p) per episode.


class Candidate(NamedTuple):
    labels: np.ndarray
    kind: Kind
    p_value: float


def candidates(units: Units, members: np.ndarray, rng: np.random.Generator) -> Iterator[Candidate]:
    """Yields the results of the most reliable tests first."""
    points, steps = units.points(members), units.steps[members]

    def candidate(labels: np.ndarray, kind: Kind, p_value: float) -> Candidate:
        """Rejects a difference that is too small to matter, however significant it is."""
        centres = group_means(points[kind], labels)
        lengths = np.bincount(labels, steps) / np.bincount(labels)
        for first, second in combinations(range(len(centres)), 2):
            square = units.embedder.distance(kind, centres[first] - centres[second]) ** 2
            # One step counts at most 1 nat, because a single unusual action is not a habit.
            nats = min(square, 1) * (lengths[first] + lengths[second]) / 2
            if (kind == "actions" and nats < MIN_NATS) or square < MIN_DISTANCE**2:
                return Candidate(labels, kind, 1.0)
        return Candidate(labels, kind, p_value)

    def bimodality(kind: Kind, evidence: Evidence) -> Iterator[Candidate]:
        dimensions = int(np.clip(len(members) // UNITS_PER_DIMENSION, 1, MAX_DIMENSIONS))
        if kind in points and (white := whiten(points[kind], dimensions, 0.01)).size:
            sides, observed = deepest_valley(white, evidence, rng)
            if observed:
                yield candidate(1 * sides, kind, valley_p_value(observed, evidence, *white.shape))

    for kind in ("states", "actions"):
        if kind in points and len(members) <= MAX_UNITS_FOR_ISOLATION:
            clusters = isolated_clusters(points[kind])
            if (labels := _absorb_outliers(points[kind], clusters.labels)).any():
                yield candidate(labels, kind, isolation_p_value(clusters))
    short = len(members) >= MIN_UNITS_FOR_POLICIES and np.median(steps) < MAX_STEPS_FOR_POLICIES
    varied = points["actions"].std(0).max() > MIN_DISTANCE / 4
    # In a short episode, the embedding can take a route that was chosen by chance for a habit.
    needs_clones = short and varied and units.sample.data.action_space.discrete
    if needs_clones:
        yield from _two_policy(units, members, rng)
    valleys = [*bimodality("actions", valley_evidence), *bimodality("actions", saddle_evidence)]
    valleys += bimodality("states", gap_evidence)
    # The widest comes first, because a split through a shallow valley can cut a third style in two.
    valleys.sort(key=lambda split: -separation(points[split.kind], split.labels == 1))
    for labels, kind, p_value in valleys:
        doubtful = needs_clones and kind == "actions" and p_value * TESTS_PER_NODE <= ERROR_RATE
        refuted = doubtful and _nats_between(units, members, labels, rng) < MIN_NATS
        yield Candidate(labels, kind, 1.0 if refuted else p_value)
    yield from bimodality("endings", deep_valley_evidence)


def _two_policy(units: Units, members: np.ndarray, rng: np.random.Generator) -> Iterator[Candidate]:
    """Runs EM on two clones, which extract more from a few decisive actions than a mean does."""
    episodes = units.episodes_of(members)
    sample, owners = units.sample.subset(episodes), renumber(units.owners[episodes])
    sides = group_means(LinearPolicies(sample).cluster(2, rng), owners, sample.lengths) > 0.5
    folds = stratified_folds(1 * sides, 2, rng)[owners]
    networks, ratios = CrossFit(sample, folds, 2, rng), np.zeros(len(episodes))
    # The folds take turns. Updated together, they could swap the two labels for ever.
    for fold, effort in ((0, 2), (1, 2), (0, 1), (1, 1)):
        in_fold = folds == fold
        networks.fit(fold, sides[owners, None] == np.arange(2), effort)
        ratios[in_fold] = networks.score(fold) @ (-1, 1)
        scores = group_means(ratios, owners, sample.lengths)
        sides[owners[in_fold]] = scores[owners[in_fold]] > 0
        if min(sides.sum(), (~sides).sum()) < 2 * MIN_UNITS:
            return
    # A short episode's score is mostly noise.
    steps = units.steps[members]
    long = steps >= np.where(sides, np.median(steps[sides]), np.median(steps[~sides]))
    if np.median(np.abs(scores).clip(max=1) * steps) >= MIN_NATS:
        # The clones' errors in unfamiliar states cause a shallow valley between any two clusters.
        observed = deep_valley_evidence(scores[long], sides[long])
        p_value = valley_p_value(observed, valley_evidence, long.sum(), 1)
        yield Candidate(1 * sides, "actions", p_value)


def _nats_between(
    units: Units, members: np.ndarray, sides: np.ndarray, rng: np.random.Generator
) -> float:
    """Adds up what each side's clone gains over a single policy, in that side's median unit."""
    episodes = units.episodes_of(members)
    sample, owners = units.sample.subset(episodes), renumber(units.owners[episodes])
    per_step = HeldOutGains.of(sample, sides[owners], rng).per_step
    gains = group_means(per_step, owners, sample.lengths) * units.steps[members, None]
    return float(sum(np.median(gains[sides == side, side]) for side in (0, 1)))


def _absorb_outliers(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Merges each cluster that is too small for a style into the nearest larger cluster."""
    kept, centres = np.flatnonzero(np.bincount(labels) >= MIN_UNITS), group_means(points, labels)
    return ((centres[:, None] - centres[kept]) ** 2).sum(2).argmin(1)[labels]
