"""The report's tree of styles. Each level is a bar, with a section for each style."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from unbraid.clustering.styles import Split, Tree
from unbraid.report.formatting import percent, quote
from unbraid.report.tables import Table

KINDS = {"actions": "act differently", "states": "go elsewhere", "endings": "end elsewhere"}
MAX_NAMES = 3


class Branch(NamedTuple):
    """One style of a level."""

    name: str
    sizes: dict[int, int]  # How much of each of the run's styles it contains.
    is_new: bool


class Level(NamedTuple):
    branches: list[Branch]
    sentence: str
    supported: bool


def levels_of(tree: Tree, names: Sequence[str]) -> list[Level]:
    """Returns the levels, starting with one style. `names` are those of the run's styles."""
    sizes = np.bincount(tree.leaves, minlength=len(tree.ancestors))
    leaves = np.lexsort(tree.ancestors.T[::-1])  # In this order, every branch is contiguous.
    styles, levels = tree.ancestors[:, len(names) - 1].tolist(), []
    for depth, nodes in enumerate(tree.ancestors.T):
        groups = [list(group) for _, group in groupby(leaves.tolist(), nodes.__getitem__)]
        parents = tree.ancestors[[group[0] for group in groups], max(depth - 1, 0)]
        branches = []
        for group, parent in zip(groups, parents, strict=True):
            parts = {k: int(sizes[list(i)].sum()) for k, i in groupby(group, styles.__getitem__)}
            name = _join_names([quote(names[style]) for style in parts])
            size, whole = sum(parts.values()), sizes[np.isin(styles, list(parts))].sum()
            name = f"{percent(size / whole)} of {name}" if size < whole else name
            branches.append(Branch(name, parts, not depth or (parents == parent).sum() > 1))
        split = tree.splits[depth - 1] if depth else None
        sentence = _describe_split(split, branches) if split else "All episodes together."
        levels.append(Level(branches, sentence, split is None or split.supported))
    return levels


def _describe_split(split: Split, branches: Sequence[Branch]) -> str:
    sides = " from ".join(branch.name for branch in branches if branch.is_new)
    if not split.supported:
        return f"Splits {sides}. Any difference between them may be chance."
    return f"Splits {sides}: they {KINDS[split.kind]}. The logs show this clearly."


def _join_names(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMES:
        return f"{names[0]} and {len(names) - 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def splits_table(tree: Tree) -> Table:
    rows = [
        [
            str(count),
            KINDS[split.kind],
            f"{split.separation:.1f}",
            "< 0.0001" if split.p_value < 1e-4 else f"{split.p_value:.2g}",
            "yes" if split.supported else "no",
        ]
        for count, split in enumerate(tree.splits, 2)
    ]
    footnote = (
        "Separation is the distance between the two sides, in standard deviations of their "
        "members. The p-value is the probability that a single style would show such a clear gap."
    )
    header = ["styles", "the sides", "separation", "p-value", "supported"]
    return Table("The tree's splits", header, rows, footnote)
