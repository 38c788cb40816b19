"""The kind of policy that a plugin's Equinox module becomes: a list of array operations.

The list is data, and names only the operators below. So the policy is saved, run and exported
without the plugin's code, and a run folder still cannot make Unbraid execute anything.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy.head import onnx_head, select_actions
from unbraid.policy.network import Mask, Network, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value

# Each has the name and the meaning of an ONNX operator. Truth values are the floats 0 and 1.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Exp", "Log", "Sqrt", "Tanh", "Sign")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Add", "Less", "Equal", "Where")},
    **{"Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power},
    **{"Max": np.maximum, "Min": np.minimum, "MatMul": np.matmul, "Reshape": np.reshape},
    "Erf": np.vectorize(math.erf, otypes="f"),
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "Gather": lambda x, columns: x[:, columns],
    "Concat": lambda *parts: np.hstack(parts),
    "ReduceSum": lambda x: x.sum(2),
    "ReduceMax": lambda x: x.max(2),
}


@dataclass(frozen=True, eq=False)
class TracedNetwork(Network):
    class Description(Struct, frozen=True, tag="traced", tag_field="kind"):
        # Such as "Add x0 constant3". `x0` is the states, and `xN` the result of operation N.
        operations: tuple[str, ...]

    operations: tuple[str, ...]
    constants: Mapping[str, np.ndarray]

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        return select_actions(space, self.distribution(states), legal, rng)

    @np.errstate(all="ignore")  # The branch that a `Where` drops may overflow.
    def distribution(self, states: np.ndarray) -> np.ndarray:
        def apply(operator: str, *inputs: np.ndarray) -> np.ndarray:
            function = OPERATORS[operator]
            if len(inputs) != getattr(function, "nin", len(inputs)):  # NumPy would write to it.
                raise ValueError(f"{operator} has {len(inputs)} inputs")
            return np.asarray(function(*inputs), np.float32)

        return self._run(apply, states, self.constants)

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        def apply(operator: str, first: Value, *others: Value) -> Value:
            if operator == "ReduceSum":
                return graph(operator, first, graph.ints([2]), keepdims=0)
            if operator == "ReduceMax":
                return graph(operator, first, axes=[2], keepdims=0)
            first = graph("Greater", first, 0) if operator == "Where" else first
            axis = {"axis": 1} if operator in ("Gather", "Concat") else {}
            result = graph(operator, first, *others, **axis)
            return graph.to_float(result) if operator in ("Less", "Equal") else result

        constants = {name: graph.constant(x, x.dtype.type) for name, x in self.constants.items()}
        return onnx_head(graph, space, self._run(apply, states, constants), sample)

    def _run(self, apply: Callable[..., Any], states: Any, constants: Mapping[str, Any]) -> Any:
        values = {**constants, "x0": states}
        for number, (operator, *inputs) in enumerate(map(str.split, self.operations), 1):
            values[f"x{number}"] = apply(operator, *(values[name] for name in inputs))
        return values[f"x{len(self.operations)}"]

    def description(self) -> Description:
        return self.Description(self.operations)

    def tensors(self) -> dict[str, np.ndarray]:
        return dict(self.constants)

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "TracedNetwork":
        constants = {name: x for name, x in tensors.items() if name.startswith("constant")}
        return cls(description.operations, constants)
