"""The lower-bound learner's actor: a residual, added to the action of the most promising style."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.support import Region, Support

LOG_SPREAD_RANGE = (-3.0, 0.0)


class ActorDescription(Struct, frozen=True, tag="residual-actor", tag_field="kind"):
    region: Region
    # The residual's longest, in deviations. None is the paper's form: the residual is free, it
    # is added to the behaviours' means, and the critic chooses the style.
    radius: float | None


def residual_moves(
    outputs: Any, noise: Any, std: Any, radius: float | None, xp: ModuleType = np
) -> Any:
    """[row, style, column], from the residual network's outputs and standard normal `noise`."""
    mean, spread = xp.split(outputs, 2, axis=1)
    low, high = LOG_SPREAD_RANGE
    drawn = (mean + noise * xp.exp(low + (high - low) * (1 + xp.tanh(spread)) / 2))[:, None]
    if radius is None:
        return drawn
    return std * radius * drawn / xp.sqrt(1 + (drawn**2).sum(-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class ResidualActor:
    described: ActorDescription
    support: Support
    anchors: tuple[Layers, ...]  # Each style's own policy.
    value_network: Layers  # The switching values or, in the paper's form, the critic.
    residual: Layers

    def choose(
        self, space: ActionSpace, states: np.ndarray, mask: Any, rng: np.random.Generator | None
    ) -> np.ndarray:
        radius, coordinates = self.described.radius, self.support.coordinates
        means, stds = self.support.gaussians(states)
        width = means.shape[-1]
        if radius is not None:
            means = np.stack([apply_layers(each, states)[:, :width] for each in self.anchors], 1)
        noise = 0 if rng is None else rng.standard_normal((len(states), width), np.float32)
        moves = residual_moves(apply_layers(self.residual, states), noise, stds, radius)
        candidates = np.clip(means + moves, *coordinates.space.bounds)
        if radius is None:
            pairs = np.concatenate([np.repeat(states[:, None], len(means[0]), 1), candidates], -1)
            merits = apply_layers(self.value_network, pairs)[..., 0]
        else:
            merits = apply_layers(self.value_network, states)
        chosen = np.where(self.support.credible(states), merits, -np.inf).argmax(1)
        return coordinates.encoded(candidates[np.arange(len(states)), chosen])

    def description(self) -> ActorDescription:
        return self.described

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = layer_tensors(self.value_network, "chooser/") | layer_tensors(
            self.residual, "residual/"
        )
        for style, layers in enumerate(self.anchors):
            tensors |= layer_tensors(layers, f"anchor{style}/")
        return tensors | self.support.tensors()

    @classmethod
    def restore(
        cls, described: ActorDescription, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "ResidualActor":
        support = Support.restore(described.region, tensors, space)
        styles = range(0 if described.radius is None else len(support.behaviours))
        anchors = tuple(restore_layers(tensors, f"anchor{style}/") for style in styles)
        value_network, residual = (
            restore_layers(tensors, f"{name}/") for name in ("chooser", "residual")
        )
        return cls(described, support, anchors, value_network, residual)
