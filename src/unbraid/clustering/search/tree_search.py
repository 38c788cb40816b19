"""The search for styles: divide the units while a test supports it, and arrange them as a tree."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from unbraid.clustering.embedding.embedder import COLUMNS
from unbraid.clustering.geometry import MIN_UNITS, means_of, separation, whitened
from unbraid.clustering.search.split_tests import TESTS, Division, divisions
from unbraid.clustering.search.units import Units
from unbraid.clustering.tree import Split, Tree
from unbraid.training.monitor import Monitor

ERROR_RATE = 0.05  # The chance that a log gets any style too many.
SPARE_LEVELS = 3


@dataclass(eq=False)
class Node:
    members: np.ndarray
    children: tuple["Node", ...] = ()
    split: Split | None = None
    likeliest: Division | None = None  # Of a leaf: the best that was not supported.

    def leaves(self) -> list["Node"]:
        return [leaf for child in self.children for leaf in child.leaves()] or [self]


def search(units: Units, count: int | None, rng: np.random.Generator, monitor: Monitor) -> Tree:
    """The units' tree. `count` makes it deep enough to have that level, and changes no split."""
    root = Node(np.arange(len(units)))
    with monitor.progress("finding styles", len(units)) as advance:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            _test(node, units, rng, monitor)
            waiting += node.leaves() if node.children else []
            advance(0 if node.children else len(node.members))
    for large, small in combinations(sorted(root.leaves(), key=lambda at: -len(at.members)), 2):
        pair = large.members, small.members
        if min(map(len, pair)) and units.differ_by_accident(*pair):
            large.members, large.likeliest, small.members = np.union1d(*pair), None, pair[1][:0]
    root = _pruned(root)
    return _levels(
        root,
        units,
        min(max(len(root.leaves()) + SPARE_LEVELS, count or 0), units.players.max() + 1),
    )


def _test(node: Node, units: Units, rng: np.random.Generator, monitor: Monitor) -> None:
    """Divides the node in the first way that is supported, if any is."""
    if len(node.members) < 2 * MIN_UNITS:
        return
    for found in divisions(units, node.members, rng):
        # A node's part of the error rate is its share of the units (Meinshausen, 2008).
        found = found._replace(p_value=found.p_value * TESTS * len(units) / len(node.members))
        found = found._replace(labels=units.voted(node.members, found.labels))
        if found.labels.min() == found.labels.max():
            continue
        if found.p_value < (node.likeliest.p_value if node.likeliest else 1):
            node.likeliest = found
            sizes = np.bincount(found.labels).tolist()
            monitor.record("comparing", sizes=sizes, kind=found.kind, p_value=found.p_value)
        if found.p_value <= ERROR_RATE:
            return _divide(node, found, units)


def _divide(node: Node, found: Division, units: Units) -> None:
    """Into a leaf for each label, two at a time."""
    used, labels = np.unique(found.labels, return_inverse=True)
    if len(used) == 1:
        return
    points = units.features[node.members, COLUMNS[found.kind]]
    centres = means_of(points, labels, np.ones(len(labels)))
    sides = (fcluster(linkage(centres, "ward"), 2, "maxclust") == 2)[labels]
    sides = sides if sides.any() else labels == 1
    supported = found.p_value <= ERROR_RATE
    node.split = Split(found.kind, found.p_value, separation(points, sides), supported)
    node.children = (Node(node.members[~sides]), Node(node.members[sides]))
    for child, own in zip(node.children, (~sides, sides), strict=True):
        _divide(child, found._replace(labels=labels[own]), units)


def _pruned(node: Node) -> Node:
    """Without the leaves that have lost their members."""
    children = [each for each in map(_pruned, node.children) if len(each.members)]
    if len(children) == 2:
        return Node(np.union1d(*(each.members for each in children)), tuple(children), node.split)
    return children[0] if children else Node(node.members[:0]) if node.children else node


def _levels(root: Node, units: Units, count: int) -> Tree:
    """Supported splits come first, and among equals the one that explains the most variance."""

    def importance(node: Node) -> tuple[bool, bool, float]:
        assert node.split
        first, second = (units.joint[child.members] for child in node.children)
        distance = ((first.mean(0) - second.mean(0)) ** 2).sum()
        explained = distance * len(first) * len(second) / len(node.members)
        return node.split.supported, node.split.p_value < 1, explained

    front, levels = [root], [np.zeros(len(units), int)]
    splits: list[Split] = []
    while len(front) < count:
        for node in front:
            if not node.children and np.ptp(units.players[node.members]):
                _divide(node, node.likeliest or _halved(units, node.members), units)
        node = max((each for each in front if each.split), key=importance)
        levels.append(levels[-1].copy())
        levels[-1][node.children[1].members] = len(front)
        front[front.index(node)] = node.children[0]
        front.append(node.children[1])
        splits += filter(None, [node.split])
    return Tree.of_levels(np.column_stack(levels), tuple(splits))


def _halved(units: Units, members: np.ndarray) -> Division:
    """Across the widest direction, for want of any evidence."""
    players = np.unique(units.players[members], return_inverse=True)[1]
    scores = whitened(means_of(units.joint[members], players, np.ones(len(members))), 1).sum(1)
    sides = scores > 0 if scores.any() else np.arange(len(scores)) % 2
    return Division(1 * sides[players], "actions", 1.0)
