"""The tree of styles, from one style for everybody to finer and finer ones."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct

# What sets two styles apart: they act differently, go elsewhere, or end elsewhere.
Kind = Literal["actions", "states", "endings"]


class Split(Struct, frozen=True):
    """One style of a level becomes two in the next."""

    kind: Kind
    p_value: float  # The chance of so clear a gap in one style, allowing for the number of tests.
    separation: float  # The distance between them, in standard deviations of their members.
    supported: bool


@dataclass(frozen=True, eq=False)
class Tree:
    """Level j has j + 1 styles, and `splits[j]` leads from it to the next.

    The level that has as many styles as the run numbers them as the run does.
    """

    leaves: np.ndarray  # Each episode's style in the finest level.
    ancestors: np.ndarray  # [leaf, level]: the style that the leaf is part of.
    splits: tuple[Split, ...]

    @classmethod
    def of_levels(cls, levels: np.ndarray, splits: tuple[Split, ...]) -> "Tree":
        """From [episode, level], down to the last level in which every style has an episode."""
        full = [len(np.unique(level)) == at + 1 for at, level in enumerate(levels.T)]
        depth = [*full, False].index(False)
        firsts = np.unique(levels[:, depth - 1], return_index=True)[1]
        return cls(levels[:, depth - 1], levels[firsts, :depth], splits[: depth - 1])

    @property
    def supported(self) -> int:
        """The number of styles in the finest level that the evidence supports."""
        return 1 + sum(split.supported for split in self.splits)

    @property
    def levels(self) -> np.ndarray:
        """[episode, level]"""
        return self.ancestors[self.leaves]
