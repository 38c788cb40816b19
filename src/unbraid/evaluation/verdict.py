"""Whether the styles are real.

The search asked whether there is a gap anywhere. The verdict asks whether these styles are farther
apart than slices of one cloud would be. It measures that on the same episodes, but with views of
its own, a second search, and clones that have not seen the episode that they judge.
"""

import re
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.tree import DecisionTreeClassifier

from unbraid.clustering.embedding.embedder import RESOLUTION
from unbraid.clustering.embedding.fitting import fit_embedder
from unbraid.clustering.geometry import MIN_UNITS, SLICES, means_of, separation, whitened
from unbraid.clustering.search.tree_search import ERROR_RATE, search
from unbraid.clustering.search.units import Units
from unbraid.clustering.styles import Styles
from unbraid.data.chunks import map_episodes
from unbraid.data.roles import key_of
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.agreement import adjusted_rand_index
from unbraid.evaluation.findings import Doubt, Tracked, Verdict
from unbraid.evaluation.held_out import HeldOut
from unbraid.training.monitor import Monitor

CLEAR = 4.5  # A separation that slices of one cloud do not reach by chance.
NEIGHBOURS = 3
TRACKING_ACCURACY = 0.9
CIRCUMSTANCE = re.compile(
    r"(.+_)?(source|file|filename|path|session|task|level|map|scene|env|environment)s?(_.+)?"
)


def verdict_on(
    styles: Styles, data: Trajectories, held_out: HeldOut, rng: np.random.Generator
) -> Verdict:
    sample, count = held_out.sample, styles.count
    history = bool(styles.discriminant and styles.discriminant.views.scores.history)
    views = fit_embedder(sample, rng, Monitor(), history)
    units = Units.of(sample, views, views.of_some(sample.data, sample.episodes))
    labels = means_of(np.eye(count)[held_out.labels], units.owners, sample.lengths).argmax(1)
    second = search(units, count, rng, Monitor())
    if count == 1 and (len(units) < 2 * MIN_UNITS or not units.players.any()):
        return Verdict(None, doubts=(Doubt((0,), "too few"),))
    if count == 1:
        splits = [tree.splits[0] for tree in (styles.tree, second) if tree and tree.splits]
        hinted = any(split.p_value <= 4 * ERROR_RATE for split in splits)
        most = max(second.supported, styles.tree.supported if styles.tree else 2, 2)
        return Verdict(None, candidates=(1, most) if hinted else ())

    again = second.levels[:, second.supported - 1]
    usual = [np.bincount(again[labels == style], minlength=1).argmax() for style in range(count)]
    sizes = np.bincount(labels, minlength=count)
    doubts = [Doubt((style,), "too few") for style in np.flatnonzero(sizes < MIN_UNITS).tolist()]
    fits = means_of(held_out.networks.per_step_of_all(), units.owners, sample.lengths)
    least = np.inf
    for pair in _neighbours(units, labels):
        apart = _separation(units, labels, fits, pair)
        least = min(least, apart)
        if units.differ_by_accident(*(np.flatnonzero(labels == style) for style in pair)):
            doubts.append(Doubt(pair, "act alike"))
        elif apart < CLEAR and usual[pair[0]] == usual[pair[1]]:
            doubts.append(Doubt(pair, "no gap" if apart < SLICES else "narrow gap"))

    level = second.levels[units.owners, min(count - 1, len(second.splits))]
    # Too few episodes or a narrow gap is want of evidence. It is no evidence against.
    against = any(doubt.cause in ("no gap", "act alike") for doubt in doubts)
    searched = bool(styles.tree and styles.tree.supported >= count)
    unsure = doubts and (searched or not against)
    return Verdict(
        real=not doubts,
        restart_agreement=adjusted_rand_index(held_out.labels, level, sample.steps),
        doubts=tuple(doubts),
        tracked=tuple(tracked(styles.labels, data)),
        candidates=(_undoubted(doubts, count), count) if unsure else (),
        separation=float(least) if np.isfinite(least) else None,
    )


def _neighbours(units: Units, labels: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of styles, large enough to test, of which one is among the other's nearest."""
    styles = np.flatnonzero(np.bincount(labels) >= MIN_UNITS).tolist()
    centres = means_of(units.joint, labels, np.ones(len(labels)))
    pairs = sorted(
        combinations(styles, 2), key=lambda at: np.linalg.norm(np.subtract(*centres[[*at]]))
    )
    return sorted({pair for at in styles for pair in [p for p in pairs if at in p][:NEIGHBOURS]})


def _separation(units: Units, labels: np.ndarray, fits: np.ndarray, pair: tuple[int, int]) -> float:
    """The widest of any view in which they differ enough to matter, or of their clones' fits."""
    members = np.flatnonzero(np.isin(labels, pair))
    sides, steps = labels[members] == pair[1], units.steps[members]
    views = [
        points
        for kind, points in units.points(members).items()
        if units.views.distance(kind, points[sides].mean(0) - points[~sides].mean(0)) >= RESOLUTION
    ]
    ratios = np.diff(fits[members][:, pair])
    if ratios[sides].mean() - ratios[~sides].mean() >= RESOLUTION**2:
        views.append(ratios)
    if len(views) > 1:
        views.append(np.hstack([whitened(points, 6) * points.std() for points in views]))
    # A short episode's measures are mostly noise.
    long = steps >= np.where(sides, np.median(steps[sides]), np.median(steps[~sides])) * 0.75
    return max((separation(points[long], sides[long]) for points in views), default=0.0)


def _undoubted(doubts: list[Doubt], count: int) -> int:
    """How many styles are left when every doubtful one is joined to another."""
    joined = np.zeros((count, count))
    for doubt in doubts:
        joined[doubt.styles[0], doubt.styles[-1]] = 1
    small = sum(doubt.cause == "too few" for doubt in doubts)
    return max(int(connected_components(joined)[0]) - small, 1)


def tracked(labels: np.ndarray, data: Trajectories) -> Iterator[Tracked]:
    """What gives the styles away by itself. Every style counts the same."""
    shares = 1 / np.bincount(labels)[labels]
    tree = DecisionTreeClassifier(
        max_leaf_nodes=labels.max() + 1, min_samples_leaf=MIN_UNITS, random_state=0
    )
    lengths = data.lengths[:, None]
    groupings: dict[str | None, np.ndarray] = {
        None: tree.fit(lengths, labels, shares).apply(lengths),
        **_circumstances(data),
    }
    for column, values in groupings.items():
        distinct, groups = np.unique(values, return_inverse=True)
        table = np.zeros((len(distinct), labels.max() + 1))
        np.add.at(table, (groups, labels), shares)
        accuracy = float(table.max(1).sum() / table.sum())
        if accuracy >= TRACKING_ACCURACY and len(distinct) * MIN_UNITS <= len(labels):
            yield Tracked(column, accuracy)


def _circumstances(data: Trajectories) -> dict[str | None, np.ndarray]:
    """Metadata that names a task or a file, and observed categories that no episode changes."""
    found: dict[str | None, np.ndarray] = {
        name: np.array(values, object)
        for name, values in data.metadata.items()
        if CIRCUMSTANCE.fullmatch(key_of(name))
    }
    space = data.observation_space
    kinds = [(at, p) for at, p in enumerate(space.number_parts) if p.width == len(p.categories)]

    def lasting(part: Trajectories, _: slice) -> np.ndarray:
        """[episode, kind]: the category, or -1 where it changes."""
        blocks = space.split(part.arrays.numbers.latest[:])
        ids = np.column_stack([blocks[at].argmax(1) for at, _ in kinds])
        low, high = (end.reduceat(ids, part.starts) for end in (np.minimum, np.maximum))
        return np.where(low == high, low, -1)

    for (_, kind), ids in zip(kinds, map_episodes(data, lasting).T if kinds else (), strict=True):
        if (ids >= 0).all():
            found[kind.name] = ids
    return found
