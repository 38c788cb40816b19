"""From a model's inputs, in the user's values, to the standardised states of a policy."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod

import numpy as np

from unbraid.data.angles import full_circles
from unbraid.data.image_encoder import ImageEncoder
from unbraid.data.normaliser import LIMIT, Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.export.angles import to_continuous
from unbraid.export.image_encoder import image_features
from unbraid.policy.onnx_graph import Graph, Value

StatesBy = Callable[[Normaliser], Value]


def states_from(
    graph: Graph, space: ObservationSpace, numbers: Value | None, images: list[Value]
) -> StatesBy:
    """Each input has the whole history, the oldest first."""
    own = []
    if numbers:
        steps = _features(graph, space, numbers)
        if space.angles:
            steps = to_continuous(graph, space.angles, steps, space.numbers)
        width = space.numbers + len(full_circles(space.angles))
        own = [graph.shaped(steps, space.history * width)]

    @cache
    def states_by(normaliser: Normaliser) -> Value:
        seen = (
            image_features(graph, normaliser, images)
            if isinstance(normaliser, ImageEncoder)
            else []
        )
        centred = graph("Sub", graph.joined([*own, *seen]), normaliser.mean)
        return graph.clipped(graph("Mul", centred, normaliser.gain), -LIMIT, LIMIT)

    return states_by


def number_count(space: ObservationSpace) -> int:
    return sum(prod(part.shape) for part in space.number_parts)


def codes_of(values: Sequence[int | str], among: Sequence[int | str]) -> list[int]:
    """A number stands for itself, and a word for its position."""
    return [among.index(each) if isinstance(each, str) else each for each in values]


def _features(graph: Graph, space: ObservationSpace, observation: Value) -> Value:
    """A row for each step. A category that the logs never had is none of those they had."""
    rows = graph.shaped(observation, number_count(space))
    sources: list[int] = []
    targets: list[float] = []
    flags: list[bool] = []
    first = 0
    for part in space.number_parts:
        codes = codes_of(part.categories, part.categories)
        for at in range(prod(part.shape)):
            targets += codes or [part.offsets[at] if part.offsets else 0]
            sources += [first + at] * (len(codes) or 1)
            flags += [bool(codes)] * (len(codes) or 1)
        first += prod(part.shape)
    if not (any(flags) or any(targets)):
        return rows
    # An offset is subtracted in two parts, since float32 may not hold it.
    coarse = np.array(targets, np.float32)
    rows = graph(
        "Sub", graph("Sub", graph.columns(rows, sources), coarse), np.array(targets) - coarse
    )
    if not any(flags):
        return rows
    rounding = 0.5 + np.abs(np.array(targets) - coarse)
    matches = graph.to_float(graph("Less", graph("Abs", rows), rounding))
    return graph("Where", graph.constant(flags, bool), matches, rows)
