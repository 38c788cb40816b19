"""Building an ONNX graph as one would write the formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unbraid.policy.layers import Layers

# The newest that Unity's runtime takes. `onnx` itself defaults to one that few runtimes know.
OPSET = 15
IR_VERSION = 8
FLOAT, INT64 = 1, 7  # ONNX's codes for these types.

Value = str  # The name of a tensor in a graph.


class Graph:
    def __init__(self) -> None:
        self._nodes: list[tuple[str, list[Value], Value, dict[str, Any]]] = []
        self._constants: dict[Value, np.ndarray] = {}
        self._inputs: list[tuple[str, int, list[Any]]] = []
        self._outputs: list[tuple[str, int, list[Any]]] = []

    def input(self, name: str, shape: Sequence[int]) -> Value:
        self._inputs.append((name, FLOAT, ["batch", *shape]))
        return name

    def output(self, name: str, value: Value, kind: int, shape: Sequence[int]) -> None:
        self._nodes.append(("Reshape", [value, self.ints([-1, *shape])], name, {}))
        self._outputs.append((name, kind, ["batch", *shape]))

    def constant_output(self, name: str, values: Any) -> None:
        """An output that never changes, and has no batch axis."""
        self._nodes.append(("Identity", [self.constant(values)], name, {}))
        self._outputs.append((name, FLOAT, list(np.shape(values))))

    def constant(self, values: Any, kind: type = np.float32) -> Value:
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.array(values, kind, order="C")
        return name

    def ints(self, values: Any) -> Value:
        return self.constant(values, np.int64)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """An input that is not a `Value` becomes a constant in float32."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append((operator, names, name, attributes))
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

    def to_float(self, value: Value) -> Value:
        return self("Cast", value, to=FLOAT)

    def network(self, layers: Layers, rows: Value) -> Value:
        for weight, bias in layers[:-1]:
            rows = self("Relu", self("Gemm", rows, weight, bias))
        return self("Gemm", rows, *layers[-1])

    def model(self, properties: dict[str, str]) -> Any:
        """The checked `onnx.ModelProto`."""
        from onnx import checker, helper, numpy_helper  # Acting must not import it.

        nodes = [
            helper.make_node(op, ins, [out], out, **more) for op, ins, out, more in self._nodes
        ]
        inputs, outputs = (
            [helper.make_tensor_value_info(*port) for port in ports]
            for ports in (self._inputs, self._outputs)
        )
        constants = [numpy_helper.from_array(x, name) for name, x in self._constants.items()]
        model = helper.make_model(
            helper.make_graph(nodes, "policy", inputs, outputs, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="unbraid",
        )
        helper.set_model_props(model, properties)
        checker.check_model(model, full_check=True)
        return model
