"""The core of most policies: one network from a standardised observation to its actions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.errors import InputError
from unbraid.policy.head import choose
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers


class MLPDescription(Struct, frozen=True, tag="relu-mlp", tag_field="kind", omit_defaults=True):
    layers: int
    squashed: bool = False


@dataclass(frozen=True, eq=False)
class MLP:
    layers: Layers
    squashed: bool = False  # Deterministic: tanh of the outputs spans the recorded range.

    def choose(
        self,
        space: ActionSpace,
        states: np.ndarray,
        mask: np.ndarray | None,
        rng: np.random.Generator | None,
    ) -> np.ndarray:
        outputs = apply_layers(self.layers, states)
        if not self.squashed:
            return choose(space, outputs, mask, rng)
        if rng is not None:
            raise InputError("This learner's policies are deterministic, and cannot be sampled.")
        return space.from_unit(np.tanh(outputs))

    def description(self) -> MLPDescription:
        return MLPDescription(len(self.layers), self.squashed)

    def tensors(self) -> dict[str, np.ndarray]:
        return layer_tensors(self.layers)

    @classmethod
    def restore(cls, described: MLPDescription, tensors: Mapping[str, np.ndarray]) -> "MLP":
        return cls(restore_layers(tensors), described.squashed)
