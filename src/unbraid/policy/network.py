"""What every kind of policy provides: a NumPy step, its tensors, and its ONNX graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy.onnx_graph import Graph, Value

Mask = np.ndarray | None  # A flag for each logit, or None where every action is legal.
Random = np.random.Generator | None  # None asks for the greedy action.


class OnnxOutputs(NamedTuple):
    """A network's outputs in an ONNX graph. Each is None where the network has no such output."""

    greedy: Value | None  # The encoded continuous columns.
    sampled: Value | None  # A sample of them, if one was asked for. Otherwise `greedy`.
    logits: Value | None = None
    memory: Value | None = None


class Network(ABC):
    """Maps states to encoded actions. `models/kinds.py` lists the subclasses."""

    # The tagged struct that describes such a network in a run's manifest.
    Description: ClassVar[type[Struct]]

    @property
    def memory_size(self) -> int:
        """How many numbers `step` carries to the next step. They start as zeros."""
        return 0

    @property
    def noise_size(self) -> int:
        """How many standard normal numbers a `StatefulNetwork` takes at each step."""
        return 0

    @abstractmethod
    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        """Returns an encoded action for each row of `states`, without any memory."""

    def step(
        self, space: ActionSpace, states: np.ndarray, memory: np.ndarray, legal: Mask, rng: Random
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the encoded actions of a player, and the next memory."""
        return self.act(space, states, legal, rng), memory

    def distribution(self, states: np.ndarray) -> np.ndarray | None:
        """The parameters that `head.split_outputs` takes, or None if the network has none."""
        return None

    @abstractmethod
    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        """Adds the same computation as `act` to `graph`."""

    @abstractmethod
    def description(self) -> Any: ...

    @abstractmethod
    def tensors(self) -> dict[str, np.ndarray]: ...

    @classmethod
    @abstractmethod
    def restore(
        cls, description: Any, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> Self:
        """The inverse of `description` and `tensors`."""
