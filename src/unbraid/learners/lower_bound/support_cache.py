"""All that the first two stages know about each recorded state, worked out once."""

from typing import NamedTuple

import numpy as np

from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.support import Support

# Keeps the table's size and a step's cost from growing with the number of styles.
MAX_CANDIDATES = 4
BLOCK_ROWS = 4096


class SupportCache(NamedTuple):
    """A state's candidates are its credible styles, the highest value first."""

    states: np.ndarray
    credible: np.ndarray  # [state, candidate]
    values: np.ndarray
    means: np.ndarray  # [state, candidate, column]
    stds: np.ndarray
    anchors: np.ndarray  # To which the residual is added: the first candidate's, or all means.

    @classmethod
    def of(
        cls,
        states: np.ndarray,
        credible: np.ndarray,
        support: Support,
        values: np.ndarray,
        anchors: tuple[Layers, ...],
    ) -> "SupportCache":
        most = min(credible.sum(1).max(), MAX_CANDIDATES)

        def part(rows: slice) -> SupportCache:
            merits = np.where(credible[rows], values[rows], -np.inf)
            order = np.argsort(-merits, axis=1)[:, :most]
            picked = np.arange(len(order))[:, None], order
            means, stds = (each[picked] for each in support.gaussians(states[rows]))
            starts = means
            if anchors:
                starts = np.empty_like(means[:, :1])
                for style, layers in enumerate(anchors):
                    own = order[:, 0] == style
                    starts[own, 0] = apply_layers(layers, states[rows][own])[:, : means.shape[-1]]
            known = (credible[rows][picked], values[rows][picked], means, stds)
            return cls(states[rows], *known, starts)

        parts = (part(slice(at, at + BLOCK_ROWS)) for at in range(0, len(states), BLOCK_ROWS))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, places: np.ndarray) -> "SupportCache":
        return SupportCache(*(column[places] for column in self))
