"""The policy of the lower-bound paper, appendix C.3.

It adds one residual to the mean of each credible style, and takes the result with the highest Q.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy import onnx_numpy
from unbraid.policy.head import onnx_squashed
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.network import Mask, Network, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.support import Region, Support

LOG_STD_RANGE = (-3.0, 0.0)


def sample_residuals(outputs: Any, noise: Any, xp: ModuleType = np) -> Any:
    """Samples the Gaussian that a network's `outputs` describe, given standard normal `noise`."""
    mean, raw_std = xp.split(outputs, 2, axis=1)
    low, high = LOG_STD_RANGE
    return mean + noise * xp.exp(low + (high - low) * (1 + xp.tanh(raw_std)) / 2)


@dataclass(frozen=True, eq=False)
class CriticActor(Network):
    """The means and the residual are in the space of `atanh(action)`."""

    class Description(Struct, frozen=True, tag="critic-actor", tag_field="kind"):
        region: Region
        normalised: bool

    support: Support
    critic: Layers
    residual: Layers
    # Whether the critic has layer normalisation, and takes actions after their tanh.
    normalised: bool = True

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        means = self.support.gaussians(states)[0]
        noise = 0 if rng is None else rng.standard_normal(means[:, 0].shape, np.float32)
        candidates = means + sample_residuals(apply_layers(self.residual, states), noise)[:, None]
        q = np.hstack([self._q(states, actions, np) for actions in candidates.swapaxes(0, 1)])
        return self.support.coordinates.inverse(self.support.choose(states, candidates, q))

    def _q(self, states: Any, actions: Any, xp: ModuleType) -> Any:
        actions = actions * self.support.coordinates.varies.astype(np.float32)
        inputs = xp.concatenate([states, xp.tanh(actions) if self.normalised else actions], axis=1)
        return apply_layers(self.critic, inputs, xp, self.normalised)

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        """The graph is always greedy."""

        def means(layers: Layers) -> onnx_numpy.Array:
            return onnx_numpy.Array(graph, graph.network(layers, states))[:, : len(space.columns)]

        residual, rows = means(self.residual), onnx_numpy.Array(graph, states)
        candidates = [means(layers) + residual for layers in self.support.behaviours]
        q = graph.concat([self._q(rows, actions, onnx_numpy).value for actions in candidates])
        chosen = self.support.onnx_choose(graph, states, [x.value for x in candidates], q)
        action = onnx_squashed(graph, space, chosen)
        return OnnxOutputs(action, action)

    def description(self) -> Description:
        return self.Description(self.support.region, self.normalised)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = self.support.tensors() | layer_tensors(self.critic, "chooser/")
        return tensors | layer_tensors(self.residual, "residual/")

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "CriticActor":
        support = Support.restore(description.region, tensors, space)
        critic, residual = (restore_layers(tensors, name) for name in ("chooser/", "residual/"))
        return cls(support, critic, residual, description.normalised)
