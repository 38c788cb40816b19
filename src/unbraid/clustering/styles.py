"""What clustering finds."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid.clustering.e_step import EStep
from unbraid.clustering.embedding.discriminant import Discriminant
from unbraid.clustering.tree import Tree
from unbraid.data.assignment import Assignment
from unbraid.data.groups import Groups
from unbraid.data.options import ReadOptions
from unbraid.data.segmenting import segments_of
from unbraid.data.timeline import Segments
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy


@dataclass(frozen=True, eq=False, repr=False)
class Styles(Assignment):
    """The styles of a log, numbered from 0 with the most steps first.

    The public attributes are `count`, `labels`, `posterior`, `diversity` and `held_out_gain`; and
    `segments`, `transitions` and `step_posterior`, which are None unless the method is switching.
    """

    held_out_gain: float  # Nats per step over one policy for everything, on unseen episodes.
    fingerprint: str  # Of the data that the styles were found in.
    method: str
    settings: dict[str, object]
    # Together these give any episode its posterior.
    clones: tuple[Policy, ...]
    e_step: EStep
    frequencies: np.ndarray
    centres: np.ndarray
    discriminant: Discriminant | None = None  # In place of `centres`, from format version 5.
    transitions: np.ndarray | None = None  # [style, style of the next step]
    tree: Tree | None = None  # None before format version 5.
    groups: Groups | None = None
    names: tuple[str, ...] = ()  # None at all, or one for each style, which may be empty.
    options: ReadOptions | None = None  # How the data was read. The job fills it in.

    @property
    def segments(self) -> Segments | None:
        return self.timeline.segments if self.timeline else None

    @property
    def step_posterior(self) -> np.ndarray | None:
        """[step, style], in the order of the logs."""
        return self.timeline.at(np.arange(self.timeline.lengths.sum())) if self.timeline else None

    @property
    def diversity(self) -> float:
        """The entropy, in nats, of the styles' shares of segments, which may be whole episodes."""
        labels = self.labels if self.segments is None else self.segments.style
        shares = np.unique(labels, return_counts=True)[1] / len(labels)
        return float(shares @ np.log(1 / shares))

    def segmented(self, data: Trajectories) -> tuple[Trajectories, "Styles"]:
        """With each segment as an episode, which is how all that follows clustering sees them."""
        if not self.timeline or len(self.timeline.segments) == len(self.posterior):
            return data, self
        pieces = segments_of(data, self.timeline.segment_firsts)
        segments = self.timeline.segments
        tree = self.tree and replace(self.tree, leaves=segments.style)
        return pieces, replace(self, posterior=segments.posterior, tree=tree)

    def __repr__(self) -> str:
        return f"Styles({self.count} in {len(self.posterior)} episodes)"
