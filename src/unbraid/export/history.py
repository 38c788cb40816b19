"""ONNX nodes that keep the earlier observations of a history in a model's memory."""

from itertools import accumulate, pairwise
from math import prod

from unbraid.data.observations import ObservationSpace
from unbraid.export.observations import StatesFn, make_states_fn, number_count
from unbraid.policy.onnx_graph import Graph, Value


def history_size(space: ObservationSpace) -> int:
    """The memory has a flag that says whether the episode has begun, and then the observations."""
    return (space.history - 1) * _width(space) + (space.history > 1)


def recall_history(
    graph: Graph, space: ObservationSpace, row: Value, memory: Value | None, start: int
) -> tuple[StatesFn, list[Value]]:
    """Returns the states, and the parts of the next memory that hold the history.

    `row` is one flat observation, with any images last. The history is at `start` in `memory`.
    """
    width, kept = _width(space), []
    if memory and space.history > 1:
        begun = graph("Greater", graph.slice(memory, start, start + 1), 0)
        remembered = graph.slice(memory, start + 1, start + history_size(space))
        previous = graph("Where", begun, remembered, graph.concat([row] * (space.history - 1)))
        row = graph.concat([previous, row])
        begins = graph("Max", graph.to_float(begun), 1)
        kept = [begins, graph.slice(row, width, space.history * width)]
    steps = graph.reshape(row, space.history, width)
    edges = list(accumulate([number_count(space), *(prod(image.shape) for image in space.images)]))
    numbers = graph.slice(steps, 0, edges[0], axis=2) if edges[0] else None
    images = [graph.slice(steps, first, stop, axis=2) for first, stop in pairwise(edges)]
    return make_states_fn(graph, space, numbers, images), kept


def _width(space: ObservationSpace) -> int:
    return sum(prod(part.shape) for part in space.all_parts)
