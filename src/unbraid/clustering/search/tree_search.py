"""The search for styles: splits the units while a test supports it, and builds the tree."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from unbraid.clustering.embedding.embedder import COLUMNS
from unbraid.clustering.geometry import (
    MIN_UNITS,
    group_means,
    majority,
    renumber,
    separation,
    whiten,
)
from unbraid.clustering.search.split_tests import ERROR_RATE, TESTS_PER_NODE, Candidate, candidates
from unbraid.clustering.search.units import Units
from unbraid.clustering.styles import Split, Tree
from unbraid.training.devices import stop_if_unwanted
from unbraid.training.monitor import Monitor

SPARE_LEVELS = 3


@dataclass(eq=False)
class Node:
    members: np.ndarray
    children: tuple["Node", ...] = ()
    split: Split | None = None
    best: Candidate | None = None  # In a leaf, this is the best candidate that failed its test.

    def leaves(self) -> list["Node"]:
        return [leaf for child in self.children for leaf in child.leaves()] or [self]


def search(units: Units, count: int | None, rng: np.random.Generator, monitor: Monitor) -> Tree:
    """Returns the units' tree, with at least `count` levels. `count` changes no split."""
    return levels_of(grow_tree(units, rng, monitor), units, count)


def grow_tree(units: Units, rng: np.random.Generator, monitor: Monitor) -> Node:
    root = Node(np.arange(len(units)))
    with monitor.progress("finding styles", len(units)) as advance:
        waiting = [root]
        while waiting:
            stop_if_unwanted()
            node = waiting.pop()
            _test(node, units, rng, monitor)
            waiting += node.leaves() if node.children else []
            advance(0 if node.children else len(node.members))
    for large, small in combinations(sorted(root.leaves(), key=lambda leaf: -len(leaf.members)), 2):
        pair = large.members, small.members
        if min(map(len, pair)) and units.differ_by_failure(*pair):
            large.members, large.best, small.members = np.union1d(*pair), None, pair[1][:0]
    return _prune(root)


def levels_of(root: Node, units: Units, count: int | None) -> Tree:
    depth = max(len(root.leaves()) + SPARE_LEVELS, count or 0)
    return _order_splits(root, units, min(depth, units.players.max() + 1))


def _test(node: Node, units: Units, rng: np.random.Generator, monitor: Monitor) -> None:
    """Splits the node by the first supported candidate, if there is one."""
    if len(node.members) < 2 * MIN_UNITS:
        return
    players = renumber(units.players[node.members])
    for labels, kind, p_value in candidates(units, node.members, rng):
        # A node's fraction of the error rate is its fraction of the units (Meinshausen, 2008).
        p_value = p_value * TESTS_PER_NODE * len(units) / len(node.members)
        labels = majority(labels, players)[players]
        if labels.min() == labels.max():
            continue
        if p_value < (node.best.p_value if node.best else 1):
            node.best, sizes = Candidate(labels, kind, p_value), np.bincount(labels).tolist()
            monitor.record("comparing", sizes=sizes, kind=kind, p_value=p_value)
            if p_value <= ERROR_RATE:
                return _split(node, node.best, units)


def _split(node: Node, candidate: Candidate, units: Units) -> None:
    """Makes a leaf for each of the candidate's labels, by a series of two-way splits."""
    labels, kind, p_value = renumber(candidate.labels), candidate.kind, candidate.p_value
    if not labels.any():
        return
    points = units.embeddings[node.members, COLUMNS[kind]]
    sides = (fcluster(linkage(group_means(points, labels), "ward"), 2, "maxclust") == 2)[labels]
    sides = sides if sides.any() else labels == 1
    node.split = Split(kind, p_value, separation(points, sides), p_value <= ERROR_RATE)
    node.children = (Node(node.members[~sides]), Node(node.members[sides]))
    for child, side in zip(node.children, (~sides, sides), strict=True):
        _split(child, Candidate(labels[side], kind, p_value), units)


def _prune(node: Node) -> Node:
    """Returns the tree without its empty leaves."""
    children = [child for child in map(_prune, node.children) if len(child.members)]
    if len(children) == 2:
        return Node(np.union1d(*(child.members for child in children)), tuple(children), node.split)
    return children[0] if children else Node(node.members[:0]) if node.children else node


def _order_splits(root: Node, units: Units, count: int) -> Tree:
    """Puts supported splits first, and among equals the one that explains the most variance."""

    def importance(node: Node) -> tuple[bool, bool, float]:
        assert node.split
        first, second = (units.joint[child.members] for child in node.children)
        distance = ((first.mean(0) - second.mean(0)) ** 2).sum()
        explained = distance * len(first) * len(second) / len(node.members)
        return node.split.supported, node.split.p_value < 1, explained

    frontier, levels = [root], [np.zeros(len(units), int)]
    splits: list[Split] = []
    while len(frontier) < count:
        for node in frontier:
            if not node.children and np.ptp(units.players[node.members]):
                _split(node, node.best or _halve(units, node.members), units)
        node = max((node for node in frontier if node.split), key=importance)
        levels.append(levels[-1].copy())
        levels[-1][node.children[1].members] = len(frontier)
        frontier[frontier.index(node)] = node.children[0]
        frontier.append(node.children[1])
        splits += filter(None, [node.split])
    return Tree.of_levels(np.column_stack(levels), tuple(splits))


def _halve(units: Units, members: np.ndarray) -> Candidate:
    """Splits a node that has no candidate, along its direction of greatest variance."""
    players = renumber(units.players[members])
    scores = whiten(group_means(units.joint[members], players), 1).sum(1)
    sides = scores > 0 if scores.any() else np.arange(len(scores)) % 2
    return Candidate(1 * sides[players], "actions", 1.0)
