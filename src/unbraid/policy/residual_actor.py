"""The lower-bound learner's actor: the best credible style's action, plus a residual."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy.head import onnx_squashed, onnx_std
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.network import Mask, Network, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.support import Region, Support, onnx_credible_values

LOG_STD_RANGE = (-3.0, 0.0)


def sample_residuals(
    outputs: Any, noise: Any, std: Any, radius: float | None, xp: ModuleType = np
) -> Any:
    """Returns residuals as [row, style, column], given standard normal `noise`."""
    mean, raw_std = xp.split(outputs, 2, axis=1)
    low, high = LOG_STD_RANGE
    sample = (mean + noise * xp.exp(low + (high - low) * (1 + xp.tanh(raw_std)) / 2))[:, None]
    if radius is None:
        return sample
    return std * radius * sample / xp.sqrt(1 + (sample**2).sum(-1, keepdims=True))


@dataclass(frozen=True, eq=False)
class ResidualActor(Network):
    """The policy of the lower-bound paper, appendix C.3."""

    class Description(Struct, frozen=True, tag="residual-actor", tag_field="kind"):
        region: Region
        radius: float | None

    # The residual's maximum length, in standard deviations. None gives the paper's form: the
    # residual is unbounded, it is added to the behaviour policies' means, and Q picks the style.
    radius: float | None
    support: Support
    anchors: tuple[Layers, ...]  # Each style's own policy.
    value_network: Layers  # It gives each style's value or, in the paper's form, Q.
    residual: Layers

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        radius, coordinates = self.radius, self.support.coordinates
        means, stds = self.support.gaussians(states)
        width = means.shape[-1]
        if radius is not None:
            means = np.stack([apply_layers(mlp, states)[:, :width] for mlp in self.anchors], 1)
        noise = 0 if rng is None else rng.standard_normal((len(states), width), np.float32)
        residuals = sample_residuals(apply_layers(self.residual, states), noise, stds, radius)
        candidates = np.clip(means + residuals, *coordinates.space.bounds)
        if radius is None:
            pairs = np.concatenate([np.repeat(states[:, None], len(means[0]), 1), candidates], -1)
            values = apply_layers(self.value_network, pairs)[..., 0]
        else:
            values = apply_layers(self.value_network, states)
        chosen = np.where(self.support.credible(states), values, -np.inf).argmax(1)
        return coordinates.inverse(candidates[np.arange(len(states)), chosen])

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        """The graph is always greedy."""
        support, radius, width = self.support, self.radius, len(space.columns)
        residual = graph.columns(graph.network(self.residual, states), range(width))
        if radius is not None:
            squares = graph("ReduceSum", graph("Mul", residual, residual), graph.ints([1]))
            length = graph("Sqrt", graph("Add", squares, 1))
            residual = graph("Div", graph("Mul", residual, radius), length)
        candidates, styles = [], len(support.behaviours)
        for style, layers in enumerate(support.behaviours):
            outputs, scaled = graph.network(layers, states), residual
            if radius is not None:
                scaled = graph("Mul", residual, onnx_std(graph, outputs, width))
                outputs = graph.network(self.anchors[style], states)
            candidate = graph("Add", graph.columns(outputs, range(width)), scaled)
            candidates.append(graph.clip(candidate, *support.coordinates.space.bounds))
        inputs = [graph.concat([states, x]) for x in candidates] if radius is None else [states]
        values = graph.concat([graph.network(self.value_network, x) for x in inputs])
        logits = graph.network(support.classifier, states)
        values = onnx_credible_values(graph, logits, values, support.region.credibility)
        chosen = graph("Equal", graph("ArgMax", values, axis=1), graph.ints(range(styles)))
        weights = graph.reshape(graph.to_float(chosen), styles, 1)
        weighted = graph("Mul", graph.reshape(graph.concat(candidates), styles, width), weights)
        action = graph("ReduceSum", weighted, graph.ints([1]), keepdims=0)
        action = onnx_squashed(graph, space, action) if support.region.atanh else action
        return OnnxOutputs(action, action)

    def description(self) -> Description:
        return self.Description(self.support.region, self.radius)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = self.support.tensors() | layer_tensors(self.value_network, "chooser/")
        for style, layers in enumerate(self.anchors):
            tensors |= layer_tensors(layers, f"anchor{style}/")
        return tensors | layer_tensors(self.residual, "residual/")

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "ResidualActor":
        support = Support.restore(description.region, tensors, space)
        styles = range(0 if description.radius is None else len(support.behaviours))
        anchors = tuple(restore_layers(tensors, f"anchor{style}/") for style in styles)
        values, residual = (restore_layers(tensors, name) for name in ("chooser/", "residual/"))
        return cls(description.radius, support, anchors, values, residual)
