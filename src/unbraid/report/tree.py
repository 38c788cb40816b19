"""The tree of styles as rows of one strip, which each row cuts once more."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from unbraid.clustering.tree import Split, Tree
from unbraid.report.colours import colour_of
from unbraid.report.quoting import quoted
from unbraid.report.tables import Table, share

KINDS = {"actions": "act differently", "states": "go elsewhere", "endings": "end elsewhere"}
MAX_NAMED = 3


@dataclass(frozen=True)
class Branch:
    """A style of one level, in the colours of the run's styles that it holds."""

    name: str
    size: int
    stripes: list[tuple[str, int]]  # A colour and a size.
    is_new: bool


@dataclass(frozen=True)
class Level:
    branches: list[Branch]
    sentence: str
    supported: bool


def levels_of(tree: Tree, names: Sequence[str]) -> list[Level]:
    """Level j has j + 1 styles. `names` are those of the run's."""
    sizes = np.bincount(tree.leaves, minlength=len(tree.ancestors))
    leaves = np.lexsort(tree.ancestors.T[::-1])  # So that every branch is one stretch.
    styles, levels = tree.ancestors[:, len(names) - 1].tolist(), []
    for depth, parents in enumerate(tree.ancestors.T):
        members = [list(own) for _, own in groupby(leaves.tolist(), parents.__getitem__)]
        earlier = tree.ancestors[[own[0] for own in members], max(depth - 1, 0)]
        branches = []
        for own, parent in zip(members, earlier, strict=True):
            parts = {k: int(sizes[list(at)].sum()) for k, at in groupby(own, styles.__getitem__)}
            size = sum(parts.values())
            name = _listed([quoted(names[style]) for style in parts])
            if size < (whole := sizes[np.isin(styles, list(parts))].sum()):
                name = f"{share(size / whole)} of {name}"
            stripes = [(colour_of(style), each) for style, each in parts.items()]
            branches.append(Branch(name, size, stripes, not depth or (earlier == parent).sum() > 1))
        split = tree.splits[depth - 1] if depth else None
        new = [each.name for each in branches if each.is_new]
        sentence = _sentence(new, split) if split else "Everybody together."
        levels.append(Level(branches, sentence, split is None or split.supported))
    return levels


def _sentence(sides: Sequence[str], split: Split) -> str:
    evidence = "The logs show this clearly." if split.supported else "This may be chance."
    return f"Splits {' from '.join(sides)}: they {KINDS[split.kind]}. {evidence}"


def _listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMED:
        return f"{names[0]} and {len(names) - 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def splits_table(tree: Tree) -> Table:
    rows = [
        [
            str(count),
            KINDS[each.kind],
            f"{each.separation:.1f}",
            "< 0.0001" if each.p_value < 1e-4 else f"{each.p_value:.2g}",
            "yes" if each.supported else "no",
        ]
        for count, each in enumerate(tree.splits, 2)
    ]
    footnote = (
        "Separation is the distance between the two sides, in standard deviations of their "
        "members. The p-value is the chance of so clear a gap, if the two were one style."
    )
    header = ["styles", "the sides", "separation", "p-value", "supported"]
    return Table("The tree's splits", header, rows, footnote)
