"""ONNX nodes that convert angles to and from the continuous form of `data/angles.py`."""

from collections.abc import Sequence

import numpy as np

from unbraid.data.angles import ROUNDING, Angle, full_circles
from unbraid.policy.onnx_graph import Graph, Value

MIN_COSINE = 1e-12


def encode_angles(graph: Graph, angles: Sequence[Angle], rows: Value, width: int) -> Value:
    replaced, cosines = {}, []
    for angle in angles:
        values = graph.columns(rows, [angle.column])
        if angle.centre is None:
            radians = graph("Mul", values, 2 * np.pi / angle.turn)
            replaced[angle.column] = graph("Sin", radians)
            cosines.append(graph("Cos", radians))
        else:
            values = _wrap(graph, values, angle.centre - angle.turn / 2, angle.turn)
            distance = graph("Abs", graph("Sub", values, angle.wrap))
            at_wrap = graph("Less", distance, ROUNDING * angle.turn)
            replaced[angle.column] = graph("Where", at_wrap, angle.wrap, values)
    return graph.concat([_replace_columns(graph, rows, width, replaced), *cosines])


def decode_angles(
    graph: Graph, angles: Sequence[Angle], rows: Value, columns: Sequence[int]
) -> Value:
    """`rows` holds these `columns` of an action. They include every angle, and any cosines last."""
    width = len(columns) - len(full_circles(angles))
    cosines, replaced = iter(range(width, len(columns))), {}
    for angle in angles:
        index = columns.index(angle.column)
        values = graph.columns(rows, [index])
        if angle.centre is None:
            radians = _arctan2(graph, values, graph.columns(rows, [next(cosines)]))
            values = graph("Mul", radians, angle.turn / (2 * np.pi))
        values = _wrap(graph, values, angle.low, angle.turn)
        replaced[index] = graph.clip(values, angle.low, angle.low + angle.turn)
    return _replace_columns(graph, graph.slice(rows, 0, width), width, replaced)


def _arctan2(graph: Graph, sine: Value, cosine: Value) -> Value:
    """ONNX lacks this operator. The result may be off by a whole turn."""
    cosine = graph("Where", graph("Less", graph("Abs", cosine), MIN_COSINE), MIN_COSINE, cosine)
    radians = graph("Atan", graph("Div", sine, cosine))
    return graph("Where", graph("Less", cosine, 0), graph("Add", radians, np.pi), radians)


def _wrap(graph: Graph, values: Value, low: float, turn: float) -> Value:
    turns = graph("Floor", graph("Div", graph("Sub", values, low), turn))
    return graph("Sub", values, graph("Mul", turns, turn))


def _replace_columns(graph: Graph, rows: Value, width: int, replaced: dict[int, Value]) -> Value:
    sources = {column: i for i, column in enumerate(replaced, width)}
    joined = graph.concat([rows, *replaced.values()])
    return graph.columns(joined, [sources.get(column, column) for column in range(width)])
