"""Tests whether the styles are farther apart than the parts of a single style would be.

The verdict uses the same episodes as the search, but new embeddings, a second search, and clones
that were not trained on the episodes that they score.
"""

import re
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.tree import DecisionTreeClassifier

from unbraid.clustering.embedding.embedder import MIN_DISTANCE
from unbraid.clustering.geometry import (
    MIN_UNITS,
    UNIFORM_SEPARATION,
    group_means,
    majority,
    separation,
    whiten,
)
from unbraid.clustering.search.split_tests import ERROR_RATE
from unbraid.clustering.search.tree_search import levels_of
from unbraid.clustering.search.units import Units
from unbraid.clustering.styles import Styles
from unbraid.data.chunks import map_episodes
from unbraid.data.roles import key_of
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Confounder, Doubt, Verdict
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.second_search import SecondSearch
from unbraid.evaluation.statistics import adjusted_rand_index, contingency_table

CLEAR_SEPARATION = 4.5  # The parts of a single style do not reach this by chance.
NEIGHBOURS = 3
CONFOUNDER_ACCURACY = 0.9
CIRCUMSTANCE = re.compile(
    r"(.+_)?(source|file|filename|path|session|task|level|map|scene|env|environment)s?(_.+)?"
)


def verdict_on(
    styles: Styles, data: Trajectories, held_out: HeldOut, search: SecondSearch
) -> Verdict:
    sample, count, units = held_out.sample, styles.count, search.units
    second = levels_of(search.root, units, count)
    if count == 1 and (len(units) < 2 * MIN_UNITS or not units.players.any()):
        return Verdict(None, doubts=(Doubt((0,), "too few"),))
    if count == 1:
        splits = [tree.splits[0] for tree in (styles.tree, second) if tree and tree.splits]
        hinted = any(split.p_value <= 4 * ERROR_RATE for split in splits)
        largest = max(second.supported, styles.tree.supported if styles.tree else 2, 2)
        return Verdict(None, candidates=(1, largest) if hinted else ())

    labels = majority(held_out.labels, units.owners, sample.lengths)
    relabelled = second.levels[:, second.supported - 1]
    matches = [np.bincount(relabelled[labels == i], minlength=1).argmax() for i in range(count)]
    sizes = np.bincount(labels, minlength=count)
    doubts = [Doubt((style,), "too few") for style in np.flatnonzero(sizes < MIN_UNITS).tolist()]
    scores = group_means(held_out.networks.score_both(), units.owners, sample.lengths)
    smallest = np.inf
    for pair in _neighbours(units, labels):
        gap = _separation(units, labels, scores, pair)
        smallest = min(smallest, gap)
        if units.differ_by_failure(*(np.flatnonzero(labels == style) for style in pair)):
            doubts.append(Doubt(pair, "act alike"))
        elif gap < CLEAR_SEPARATION and matches[pair[0]] == matches[pair[1]]:
            doubts.append(Doubt(pair, "no gap" if gap < UNIFORM_SEPARATION else "narrow gap"))

    level = second.levels[units.owners, min(count - 1, len(second.splits))]
    # Too few episodes or a narrow gap is a lack of evidence, and not evidence against.
    against = any(doubt.cause in ("no gap", "act alike") for doubt in doubts)
    supported = bool(styles.tree and styles.tree.supported >= count)
    unsure = doubts and (supported or not against)
    return Verdict(
        real=not doubts,
        restart_agreement=adjusted_rand_index(held_out.labels, level, sample.steps),
        doubts=tuple(doubts),
        confounders=tuple(find_confounders(styles.labels, data)),
        candidates=(_count_after_merging(doubts, count), count) if unsure else (),
        separation=float(smallest) if np.isfinite(smallest) else None,
    )


def _neighbours(units: Units, labels: np.ndarray) -> list[tuple[int, int]]:
    """Pairs each style that is large enough to test with its nearest neighbours."""
    styles = np.flatnonzero(np.bincount(labels) >= MIN_UNITS).tolist()
    means = group_means(units.joint, labels)
    pairs = sorted(combinations(styles, 2), key=lambda p: np.linalg.norm(means[p[0]] - means[p[1]]))
    return sorted({pair for i in styles for pair in [p for p in pairs if i in p][:NEIGHBOURS]})


def _separation(
    units: Units, labels: np.ndarray, scores: np.ndarray, pair: tuple[int, int]
) -> float:
    """Returns the largest separation in the embeddings, the clones' `scores`, or all combined."""
    members = np.flatnonzero(np.isin(labels, pair))
    sides, steps = labels[members] == pair[1], units.steps[members]
    spaces = [
        x
        for kind, x in units.points(members).items()
        if units.embedder.distance(kind, x[sides].mean(0) - x[~sides].mean(0)) >= MIN_DISTANCE
    ]
    ratios = np.diff(scores[members][:, pair])
    if ratios[sides].mean() - ratios[~sides].mean() >= MIN_DISTANCE**2:
        spaces.append(ratios)
    if len(spaces) > 1:
        spaces.append(np.hstack([whiten(points, 6) * points.std() for points in spaces]))
    # Short episodes are too noisy.
    long = steps >= np.where(sides, np.median(steps[sides]), np.median(steps[~sides])) * 0.75
    return max((separation(points[long], sides[long]) for points in spaces), default=0.0)


def _count_after_merging(doubts: list[Doubt], count: int) -> int:
    merged = np.zeros((count, count))
    for doubt in doubts:
        merged[doubt.styles[0], doubt.styles[-1]] = 1
    small = sum(doubt.cause == "too few" for doubt in doubts)
    return max(int(connected_components(merged)[0]) - small, 1)


def find_confounders(labels: np.ndarray, data: Trajectories) -> Iterator[Confounder]:
    """Yields whatever predicts the styles on its own, by balanced accuracy."""
    weights, lengths = 1 / np.bincount(labels)[labels], data.lengths[:, None]
    tree = DecisionTreeClassifier(
        max_leaf_nodes=labels.max() + 1, min_samples_leaf=MIN_UNITS, random_state=0
    )
    by_length = tree.fit(lengths, labels, weights).apply(lengths)
    for column, values in [(None, by_length), *_circumstances(data).items()]:
        table = contingency_table(values, labels, weights)
        accuracy = float(table.max(1).sum() / table.sum())
        if accuracy >= CONFOUNDER_ACCURACY and len(table) * MIN_UNITS <= len(labels):
            yield Confounder(column, accuracy)


def _circumstances(data: Trajectories) -> dict[str, np.ndarray]:
    """Returns metadata that names a task or a file, and categories constant within each episode."""
    names = [name for name in data.metadata if CIRCUMSTANCE.fullmatch(key_of(name))]
    columns = {name: np.array(data.metadata[name], object) for name in names}
    space = data.observation_space
    parts = {i: p for i, p in enumerate(space.number_parts) if p.width == len(p.categories)}

    def categories(chunk: Trajectories, _: slice) -> np.ndarray:
        """Returns each episode's category in each part, or -1 if it changes."""
        blocks = space.split(chunk.arrays.numbers.latest[:])
        ids = np.column_stack([blocks[i].argmax(1) for i in parts])
        low, high = (end.reduceat(ids, chunk.starts) for end in (np.minimum, np.maximum))
        return np.where(low == high, low, -1)

    table = zip(parts.values(), map_episodes(data, categories).T if parts else (), strict=True)
    return columns | {part.name: ids for part, ids in table if (ids >= 0).all()}
