"""Ways to divide some units, each with the chance that a single style would look so divided."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.embedding.embedder import RESOLUTION
from unbraid.clustering.geometry import MIN_UNITS, means_of, separation, whitened
from unbraid.clustering.linear_policies import LinearPolicies
from unbraid.clustering.search.bimodality_tests import (
    Evidence,
    deep_valley_evidence,
    deepest_valley,
    gap_evidence,
    saddle_evidence,
    valley_evidence,
    valley_p_value,
)
from unbraid.clustering.search.isolation_test import clumps_p_value, tightest_clumps
from unbraid.clustering.search.units import Units
from unbraid.clustering.tree import Kind

TESTS = 7  # At most, of one node.
MAX_UNITS_FOR_CLUMPS = 512
MIN_UNITS_FOR_POLICIES = 40
FEW_STEPS = 150
UNITS_PER_DIMENSION = 8
MAX_DIMENSIONS = 12
# Sorting episodes by an event of chance p wins at most log(1 / p) nats on each.
LUCK = 3.0


class Division(NamedTuple):
    labels: np.ndarray
    kind: Kind
    p_value: float


def divisions(units: Units, members: np.ndarray, rng: np.random.Generator) -> Iterator[Division]:
    """In the order of trust, and the costly one late."""
    points, steps = units.points(members), units.steps[members]

    def sized(found: Division) -> Division:
        """Too small a difference is no style, however certain it is."""
        centres = means_of(points[found.kind], found.labels, np.ones(len(members)))
        sizes = np.bincount(found.labels, steps) / np.bincount(found.labels)
        for first, second in combinations(range(len(centres)), 2):
            square = units.views.distance(found.kind, centres[first] - centres[second]) ** 2
            # One step shows no habit, however unusual it is.
            nats = min(square, 1) * (sizes[first] + sizes[second]) / 2
            lucky = found.kind == "actions" and nats < LUCK
            if lucky or square < RESOLUTION**2:
                return found._replace(p_value=1.0)
        return found

    def valley(kind: Kind, evidence: Evidence) -> Iterator[Division]:
        most = int(np.clip(len(members) // UNITS_PER_DIMENSION, 1, MAX_DIMENSIONS))
        if kind in points and (view := whitened(points[kind], most, 0.01)).size:
            sides, found = deepest_valley(view, evidence, rng)
            if found:
                yield sized(Division(1 * sides, kind, valley_p_value(found, evidence, *view.shape)))

    for kind in ("states", "actions"):
        if kind in points and len(members) <= MAX_UNITS_FOR_CLUMPS:
            clumps = tightest_clumps(points[kind])
            if (labels := _without_strays(points[kind], clumps.labels)).any():
                yield sized(Division(labels, kind, clumps_p_value(clumps)))
    valleys = [*valley("actions", valley_evidence), *valley("actions", saddle_evidence)]
    gaps = [*valley("states", gap_evidence)]
    # The widest first: a cut through a shallow valley can slice a third style.
    yield from sorted(valleys + gaps, key=lambda at: -separation(points[at.kind], at.labels == 1))
    brief = len(members) >= MIN_UNITS_FOR_POLICIES and np.median(steps) < FEW_STEPS
    varied = points["actions"].std(0).max() > RESOLUTION / 4
    if brief and varied and units.sample.data.action_space.discrete:
        yield from _by_policies(units, members, rng)
    yield from valley("endings", deep_valley_evidence)


def _by_policies(units: Units, members: np.ndarray, rng: np.random.Generator) -> Iterator[Division]:
    """EM on two cloned policies, which get more from a few decisive choices than a mean does."""
    episodes = units.episodes_of(members)
    sample, owners = (
        units.sample.only(episodes),
        np.unique(units.owners[episodes], return_inverse=True)[1],
    )
    sides = means_of(LinearPolicies(sample).clusters(2, rng), owners, sample.lengths) > 0.5
    networks, ratios = CrossFit(sample, owners, 2, rng), np.zeros(len(episodes))
    # One fold after the other: at once, they could swap the two meanings for ever.
    for fold, effort in ((0, 2), (1, 2), (0, 1), (1, 1)):
        held = networks.folds == fold
        networks.fit(fold, sides[owners, None] == np.arange(2), effort)
        ratios[held] = networks.per_step(fold) @ (-1, 1)
        scores = means_of(ratios, owners, sample.lengths)
        sides[owners[held]] = scores[owners[held]] > 0
        if min(sides.sum(), (~sides).sum()) < 2 * MIN_UNITS:
            return
    # A short episode's score is mostly noise. A clone errs in strange states, which digs a shallow
    # valley between any two clusters.
    steps = units.steps[members]
    long = steps >= np.where(sides, np.median(steps[sides]), np.median(steps[~sides]))
    if np.median(np.abs(scores).clip(max=1) * steps) >= LUCK:
        found = valley_evidence(scores[long], sides[long], depth=0.5)
        yield Division(1 * sides, "actions", valley_p_value(found, valley_evidence, long.sum(), 1))


def _without_strays(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A clump that is too small for a style joins the nearest that is not."""
    kept = np.flatnonzero(np.bincount(labels) >= MIN_UNITS)
    centres = means_of(points, labels, np.ones(len(labels)))
    return ((centres[:, None] - centres[kept]) ** 2).sum(2).argmin(1)[labels]
