"""The usual kind of policy: a multilayer perceptron with ReLU activations."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.errors import InputError
from unbraid.policy.head import onnx_head, onnx_squashed, select_actions
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.network import Mask, Network, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value


@dataclass(frozen=True, eq=False)
class MLP(Network):
    class Description(Struct, frozen=True, tag="relu-mlp", tag_field="kind", omit_defaults=True):
        layers: int
        squashed: bool = False

    layers: Layers
    squashed: bool = False  # Such a policy is deterministic: tanh spans the recorded range.

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        outputs = apply_layers(self.layers, states)
        if not self.squashed:
            return select_actions(space, outputs, legal, rng)
        if rng is not None:
            raise InputError("This learner's policies are deterministic, and cannot be sampled.")
        return space.from_unit(np.tanh(outputs))

    def distribution(self, states: np.ndarray) -> np.ndarray | None:
        return None if self.squashed else apply_layers(self.layers, states)

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        outputs = graph.network(self.layers, states)
        if self.squashed:
            return OnnxOutputs(actions := onnx_squashed(graph, space, outputs), actions)
        return onnx_head(graph, space, outputs, sample)

    def description(self) -> Description:
        return self.Description(len(self.layers), self.squashed)

    def tensors(self) -> dict[str, np.ndarray]:
        return layer_tensors(self.layers)

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "MLP":
        return cls(restore_layers(tensors), description.squashed)
