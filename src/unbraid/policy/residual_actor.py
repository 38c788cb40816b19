"""The stitching learner's actor: the best credible style's action, plus a short residual."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy import onnx_numpy
from unbraid.policy.critic_actor import CriticActor, sample_residuals
from unbraid.policy.head import onnx_std
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.network import Mask, Network, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.support import Region, Support


def shorten(residuals: Any, radius: float, xp: ModuleType = np) -> Any:
    """Scales each row to a length below `radius`. A short row is just multiplied by `radius`."""
    return radius * residuals / xp.sqrt(1 + (residuals * residuals).sum(1, keepdims=True))


@dataclass(frozen=True, eq=False)
class ResidualActor(Network):
    class Description(Struct, frozen=True, tag="residual-actor", tag_field="kind"):
        region: Region
        radius: float | None  # Up to format 7, None stands for a `CriticActor`.

    radius: float  # The residual's maximum length, in the chosen style's standard deviations.
    support: Support
    anchors: tuple[Layers, ...]  # Each style's own policy.
    value_network: Layers  # It gives each style's value.
    residual: Layers

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        stds, width = self.support.gaussians(states)[1], len(space.columns)
        anchors = np.stack([apply_layers(mlp, states)[:, :width] for mlp in self.anchors], 1)
        noise = 0 if rng is None else rng.standard_normal((len(states), width), np.float32)
        residuals = sample_residuals(apply_layers(self.residual, states), noise)
        candidates = anchors + stds * shorten(residuals, self.radius)[:, None]
        values = apply_layers(self.value_network, states)
        return self.support.choose(states, candidates, values).clip(*space.bounds)

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        """The graph is always greedy."""
        width = len(space.columns)

        def means(layers: Layers) -> onnx_numpy.Array:
            return onnx_numpy.Array(graph, graph.network(layers, states))[:, :width]

        residual = shorten(means(self.residual), self.radius, onnx_numpy)
        candidates = [
            (means(anchor) + residual * onnx_std(graph, graph.network(layers, states), width)).value
            for anchor, layers in zip(self.anchors, self.support.behaviours, strict=True)
        ]
        values = graph.network(self.value_network, states)
        chosen = self.support.onnx_choose(graph, states, candidates, values)
        action = graph.clip(chosen, *space.bounds)
        return OnnxOutputs(action, action)

    def description(self) -> Description:
        return self.Description(self.support.region, self.radius)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = self.support.tensors() | layer_tensors(self.value_network, "chooser/")
        for style, layers in enumerate(self.anchors):
            tensors |= layer_tensors(layers, f"anchor{style}/")
        return tensors | layer_tensors(self.residual, "residual/")

    @classmethod
    def restore(  # type: ignore[override]
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "ResidualActor | CriticActor":
        if description.radius is None:
            plain = CriticActor.Description(description.region, normalised=False)
            return CriticActor.restore(plain, tensors, space)
        support = Support.restore(description.region, tensors, space)
        styles = range(len(support.behaviours))
        anchors = tuple(restore_layers(tensors, f"anchor{style}/") for style in styles)
        values, residual = (restore_layers(tensors, name) for name in ("chooser/", "residual/"))
        return cls(description.radius, support, anchors, values, residual)
