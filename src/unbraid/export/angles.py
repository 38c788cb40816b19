"""The two directions of `data/angles.py` as ONNX."""

from collections.abc import Sequence

import numpy as np

from unbraid.data.angles import ROUNDING, Angle, full_circles
from unbraid.policy.onnx_graph import Graph, Value

MIN_COSINE = 1e-12


def to_continuous(graph: Graph, angles: Sequence[Angle], rows: Value, width: int) -> Value:
    """`rows` have `width` columns."""
    replaced, cosines = {}, []
    for angle in angles:
        values = graph.columns(rows, [angle.column])
        if angle.centre is None:
            radians = graph("Mul", values, 2 * np.pi / angle.turn)
            replaced[angle.column] = graph("Sin", radians)
            cosines.append(graph("Cos", radians))
        else:
            values = _within(graph, values, angle.centre - angle.turn / 2, angle.turn)
            distance = graph("Abs", graph("Sub", values, angle.wrap))
            at_wrap = graph("Less", distance, ROUNDING * angle.turn)
            replaced[angle.column] = graph("Where", at_wrap, angle.wrap, values)
    return graph.joined([_with_columns(graph, rows, width, replaced), *cosines])


def from_continuous(
    graph: Graph, angles: Sequence[Angle], rows: Value, columns: Sequence[int]
) -> Value:
    """`rows` hold those `columns` of an action: every angle among them, and any cosines last."""
    width = len(columns) - len(full_circles(angles))
    cosines, replaced = iter(range(width, len(columns))), {}
    for angle in angles:
        place = columns.index(angle.column)
        values = graph.columns(rows, [place])
        if angle.centre is None:
            radians = _arctan2(graph, values, graph.columns(rows, [next(cosines)]))
            values = graph("Mul", radians, angle.turn / (2 * np.pi))
        values = _within(graph, values, angle.low, angle.turn)
        replaced[place] = graph.clipped(values, angle.low, angle.low + angle.turn)
    return _with_columns(graph, graph.sliced(rows, 0, width), width, replaced)


def _arctan2(graph: Graph, sine: Value, cosine: Value) -> Value:
    """Up to a whole turn. ONNX has only the arctangent of a ratio."""
    cosine = graph("Where", graph("Less", graph("Abs", cosine), MIN_COSINE), MIN_COSINE, cosine)
    radians = graph("Atan", graph("Div", sine, cosine))
    return graph("Where", graph("Less", cosine, 0), graph("Add", radians, np.pi), radians)


def _within(graph: Graph, values: Value, low: float, turn: float) -> Value:
    turns = graph("Floor", graph("Div", graph("Sub", values, low), turn))
    return graph("Sub", values, graph("Mul", turns, turn))


def _with_columns(graph: Graph, rows: Value, width: int, replaced: dict[int, Value]) -> Value:
    places = {column: at for at, column in enumerate(replaced, width)}
    joined = graph.joined([rows, *replaced.values()])
    return graph.columns(joined, [places.get(column, column) for column in range(width)])
