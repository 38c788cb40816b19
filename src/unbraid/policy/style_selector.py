"""Which style to follow: the most valuable of those that are credible in the state."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from unbraid.policy.layers import Layers, apply_layers, layer_tensors, layers_in
from unbraid.policy.support import credible_styles


class Patience(Struct, frozen=True):
    credibility: float  # A style is credible within this factor of the likeliest.
    hold: int  # The steps for which a choice stands, whatever happens.
    margin: float  # After those, it stands while it is credible, and so near the highest value.


@dataclass(frozen=True, eq=False)
class Chooser:
    patience: Patience
    classifier: Layers
    values: Layers

    def chosen(self, states: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The next memory. A row of it is a style, and for how many steps it has played."""
        patience, (style, held) = self.patience, memory.T
        credible = credible_styles(apply_layers(self.classifier, states), patience.credibility)
        merits = np.where(credible, apply_layers(self.values, states), -np.inf)
        own = merits[np.arange(len(states)), style.astype(int)]
        stays = (held > 0) & ((held < patience.hold) | (own >= merits.max(1) - patience.margin))
        columns = np.where(stays, style, merits.argmax(1)), np.where(stays, held + 1, 1)
        return np.column_stack(columns).astype(np.float32)

    def tensors(self) -> dict[str, np.ndarray]:
        return layer_tensors(self.classifier, "classifier/") | layer_tensors(self.values, "values/")

    @classmethod
    def restore(cls, patience: Patience, tensors: Mapping[str, np.ndarray]) -> "Chooser":
        return cls(patience, layers_in(tensors, "classifier/"), layers_in(tensors, "values/"))
