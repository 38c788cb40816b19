"""The base class of the networks that keep a memory, and that play from explicit noise."""

from abc import abstractmethod
from types import ModuleType
from typing import Any

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.policy import onnx_numpy
from unbraid.policy.head import ILLEGAL
from unbraid.policy.network import Mask, Network, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.onnx_numpy import Array


class StatefulNetwork(Network):
    """`play` is written once, for NumPy and for ONNX."""

    @abstractmethod
    def play(
        self, space: ActionSpace, states: Any, memory: Any, legal: Any, noise: Any, xp: ModuleType
    ) -> tuple[Any, Any]:
        """Returns encoded actions and the next memory. Zero `noise` gives the typical action."""

    def step(
        self, space: ActionSpace, states: np.ndarray, memory: np.ndarray, legal: Mask, rng: Random
    ) -> tuple[np.ndarray, np.ndarray]:
        shape = len(states), self.noise_size
        noise = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        legal = legal if legal is not None and legal.shape[1] else None
        return self.play(space, states, memory, legal, noise.astype(np.float32), np)

    def play_in_onnx(self, graph: Graph, space: ActionSpace, *inputs: Value | None) -> OnnxOutputs:
        """`inputs` are those of `play`. A logit is 0 for the chosen id, and `ILLEGAL` otherwise."""
        states, memory, legal, noise = (Array(graph, x) if x else None for x in inputs)
        actions, memory = self.play(space, states, memory, legal, noise, onnx_numpy)
        values = actions[:, list(space.continuous)].value if space.continuous else None
        chosen = [
            one_hot(actions[:, [i]], len(column.values), onnx_numpy)
            for i, column in space.discrete.items()
        ]
        logits = ((1 - onnx_numpy.concatenate(chosen, 1)) * ILLEGAL).value if chosen else None
        return OnnxOutputs(values, values, logits, memory.value)


def one_hot(indices: Any, size: int, xp: ModuleType) -> Any:
    return (xp.abs(indices - np.arange(size, dtype="f")) < 0.5).astype("f")


def exponential_from_normal(noise: Any, xp: ModuleType) -> Any:
    """Returns `−log Φ(noise)`, which is exponentially distributed, to within 0.1% of `Φ`."""
    noise = noise.clip(-5, 4)
    return xp.log(1 + xp.exp(noise * (-1.5976 - 0.070566 * noise * noise)))
