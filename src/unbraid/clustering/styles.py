"""The result of clustering: the styles, and the tree that runs from coarse styles to fine ones."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from msgspec import Struct

from unbraid.clustering.e_step import EStep
from unbraid.clustering.embedding.discriminant import Discriminant
from unbraid.data.options import ReadOptions
from unbraid.data.timeline import Assignment, Segments, segments_of
from unbraid.data.trajectories import Groups, Trajectories
from unbraid.policy.policy import Policy

Kind = Literal["actions", "states", "endings"]  # The embedding in which two styles differ.


class Split(Struct, frozen=True):
    kind: Kind
    p_value: float  # It is corrected for the number of tests.
    separation: float  # The distance between the two sides, in their own standard deviations.
    supported: bool


@dataclass(frozen=True, eq=False)
class Tree:
    """Level j has j + 1 styles, and `splits[j]` leads from it to the next level.

    The level that has as many styles as the run uses the run's style numbers.
    """

    leaves: np.ndarray  # Each episode's style in the finest level.
    ancestors: np.ndarray  # [leaf, level]: the style that the leaf is part of.
    splits: tuple[Split, ...]

    @classmethod
    def of_levels(cls, levels: np.ndarray, splits: tuple[Split, ...]) -> "Tree":
        """Builds it from [episode, level], and stops before the first level with an empty style."""
        full = [len(np.unique(level)) == j + 1 for j, level in enumerate(levels.T)]
        depth = [*full, False].index(False)
        firsts = np.unique(levels[:, depth - 1], return_index=True)[1]
        return cls(levels[:, depth - 1], levels[firsts, :depth], splits[: depth - 1])

    @property
    def supported(self) -> int:
        """The number of styles in the finest supported level."""
        return 1 + sum(split.supported for split in self.splits)

    @property
    def levels(self) -> np.ndarray:
        """The labels, as [episode, level]."""
        return self.ancestors[self.leaves]


@dataclass(frozen=True, eq=False, repr=False)
class Styles(Assignment):
    """The styles of a log, numbered from 0 with the most steps first.

    The public attributes are `count`, `labels`, `posterior`, `diversity` and `held_out_gain`; and
    `segments`, `transitions` and `step_posterior`, which are None unless the method is switching.
    """

    held_out_gain: float  # The mixture's gain over a single policy, in nats per held-out step.
    fingerprint: str  # Identifies the data that the styles were found in.
    method: str
    settings: dict[str, object]
    # Together these give any episode its posterior.
    clones: tuple[Policy, ...]
    e_step: EStep
    frequencies: np.ndarray
    centres: np.ndarray
    discriminant: Discriminant | None = None  # Replaces `centres` from format version 5 on.
    transitions: np.ndarray | None = None  # [style, style of the next step]
    tree: Tree | None = None  # None before format version 5.
    groups: Groups | None = None
    names: tuple[str, ...] = ()  # Either empty, or a name or "" for each style.
    options: ReadOptions | None = None  # How the data was read. The job fills it in.

    @property
    def segments(self) -> Segments | None:
        return self.timeline.segments if self.timeline else None

    @property
    def step_posterior(self) -> np.ndarray | None:
        """The posterior as [step, style], in the order of the logs."""
        return self.timeline.at(np.arange(self.timeline.lengths.sum())) if self.timeline else None

    @property
    def diversity(self) -> float:
        """The entropy of the episodes' or segments' labels, in nats (SORL, equation 10)."""
        labels = self.labels if self.segments is None else self.segments.style
        proportions = np.unique(labels, return_counts=True)[1] / len(labels)
        return float(proportions @ np.log(1 / proportions))

    def segmented(self, data: Trajectories) -> tuple[Trajectories, "Styles"]:
        """Returns the log and the styles with each segment as an episode, for all later stages."""
        if not self.timeline or len(self.timeline.segments) == len(self.posterior):
            return data, self
        pieces = segments_of(data, self.timeline.segment_firsts)
        segments = self.timeline.segments
        tree = self.tree and replace(self.tree, leaves=segments.style)
        return pieces, replace(self, posterior=segments.posterior, tree=tree)

    def __repr__(self) -> str:
        return f"Styles({self.count} in {len(self.posterior)} episodes)"
