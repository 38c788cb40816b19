"""Which style to follow: the most valuable of those that are credible in the state."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.support import credible_styles


class Hysteresis(Struct, frozen=True):
    credibility: float  # A style is credible within this factor of the likeliest.
    hold: int  # The steps for which a choice stands, whatever happens.
    margin: float  # After those, it stands while it is credible, and so near the highest value.


@dataclass(frozen=True, eq=False)
class StyleSelector:
    hysteresis: Hysteresis
    classifier: Layers
    values: Layers

    def chosen(self, states: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The next memory. A row of it is a style, and for how many steps it has played."""
        hysteresis, (style, held) = self.hysteresis, memory.T
        credible = credible_styles(apply_layers(self.classifier, states), hysteresis.credibility)
        merits = np.where(credible, apply_layers(self.values, states), -np.inf)
        own = merits[np.arange(len(states)), style.astype(int)]
        stays = (held > 0) & ((held < hysteresis.hold) | (own >= merits.max(1) - hysteresis.margin))
        columns = np.where(stays, style, merits.argmax(1)), np.where(stays, held + 1, 1)
        return np.column_stack(columns).astype(np.float32)

    def tensors(self) -> dict[str, np.ndarray]:
        return layer_tensors(self.classifier, "classifier/") | layer_tensors(self.values, "values/")

    @classmethod
    def restore(cls, hysteresis: Hysteresis, tensors: Mapping[str, np.ndarray]) -> "StyleSelector":
        return cls(
            hysteresis, restore_layers(tensors, "classifier/"), restore_layers(tensors, "values/")
        )
