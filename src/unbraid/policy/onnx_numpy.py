"""A small part of NumPy's interface that adds nodes to an ONNX graph.

A function that takes this module as its `xp` builds the same computation that it runs in NumPy.
Every array has the axes [row, column].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from unbraid.policy.onnx_graph import Graph, Value

END = 2**31 - 1


def _operator(name: str, reflected: bool = False) -> Callable[..., "Array"]:
    def apply(*inputs: Any, **attributes: Any) -> "Array":
        graph = next(x.graph for x in inputs if isinstance(x, Array))
        values = [x.value if isinstance(x, Array) else x for x in inputs]
        return Array(graph, graph(name, *(values[::-1] if reflected else values), **attributes))

    return apply


@dataclass(frozen=True)
class Array:
    graph: Graph
    value: Value

    __array_ufunc__ = None  # NumPy then leaves `array * Array` to this class.
    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__ = _operator("Pow")
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __matmul__, __neg__ = _operator("MatMul"), _operator("Neg")

    def __getitem__(self, key: tuple[slice, slice | Sequence[int]]) -> "Array":
        if isinstance(columns := key[1], slice):
            stop = END if columns.stop is None else columns.stop
            return Array(self.graph, self.graph.slice(self.value, columns.start or 0, stop))
        return Array(self.graph, self.graph.columns(self.value, columns))

    def astype(self, _: str) -> "Array":
        """Converts to float32."""
        return Array(self.graph, self.graph.to_float(self.value))

    def clip(self, low: Any, high: Any) -> "Array":
        return minimum(maximum(self, low), high)

    def sum(self, axis: int, *, keepdims: bool) -> "Array":
        return _operator("ReduceSum")(self, self.graph.ints([axis]), keepdims=int(keepdims))

    def mean(self, axis: int, *, keepdims: bool) -> "Array":
        return _operator("ReduceMean")(self, axes=[axis], keepdims=int(keepdims))

    def max(self, axis: int, *, keepdims: bool) -> "Array":
        return _operator("ReduceMax")(self, axes=[axis], keepdims=int(keepdims))

    def argmax(self, axis: int, *, keepdims: bool) -> "Array":
        return _operator("ArgMax")(self, axis=axis, keepdims=int(keepdims))


where, maximum, minimum = map(_operator, ("Where", "Max", "Min"))
abs, cos, exp, log, sqrt, tanh = map(_operator, ("Abs", "Cos", "Exp", "Log", "Sqrt", "Tanh"))


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    return _operator("Concat")(*arrays, axis=axis)
