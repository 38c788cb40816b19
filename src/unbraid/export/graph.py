"""Building an ONNX graph as one would write the formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from unbraid.policy.layers import Layers

# The newest that Unity's runtime takes. `onnx` itself defaults to one that few runtimes know.
OPSET = 15
IR_VERSION = 8
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64

Value = str  # A tensor's name.


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Sequence[int]) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, FLOAT, ["batch", *shape]))
        return name

    def output(self, name: str, value: Value, kind: int, shape: Sequence[int]) -> None:
        self._nodes.append(helper.make_node("Reshape", [value, self.ints([-1, *shape])], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))

    def fact(self, name: str, values: Any) -> None:
        """An output that never changes, and has no axis for the batch."""
        self._nodes.append(helper.make_node("Identity", [self.constant(values)], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, FLOAT, np.shape(values)))

    def constant(self, values: Any, kind: type = np.float32) -> Value:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.array(values, kind, order="C"), name))
        return name

    def ints(self, values: Any) -> Value:
        return self.constant(values, np.int64)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """An input that is not a `Value` becomes a constant in float32."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def shaped(self, value: Value, *shape: int) -> Value:
        """`shape` follows the batch's axis."""
        return self("Reshape", value, self.ints([-1, *shape]))

    def columns(self, value: Value, wanted: Any) -> Value:
        return self("Gather", value, self.ints(list(wanted)), axis=1)

    def sliced(self, value: Value, start: int, stop: int, axis: int = 1) -> Value:
        return self("Slice", value, *(self.ints([each]) for each in (start, stop, axis)))

    def joined(self, values: Sequence[Value]) -> Value:
        return values[0] if len(values) == 1 else self("Concat", *values, axis=1)

    def clipped(self, value: Value, low: Any, high: Any) -> Value:
        return self("Min", self("Max", value, low), high)

    def network(self, layers: Layers, rows: Value) -> Value:
        for weight, bias in layers[:-1]:
            rows = self("Relu", self("Gemm", rows, weight, bias))
        return self("Gemm", rows, *layers[-1])

    def model(self, properties: dict[str, str]) -> onnx.ModelProto:
        parts = self._inputs, self._outputs, self._constants
        graph = helper.make_graph(self._nodes, "policy", *parts)
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="unbraid",
        )
        helper.set_model_props(model, properties)
        onnx.checker.check_model(model, full_check=True)
        return model
