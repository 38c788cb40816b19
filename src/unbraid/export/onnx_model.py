"""A policy as one ONNX model, in the units of the logs. The interface is in docs/export.md."""

import json
from collections.abc import Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import onnx

from unbraid.data.actions import ActionSpace, Choice
from unbraid.data.masks import mask_places
from unbraid.data.normaliser import LIMIT, Normaliser
from unbraid.data.observations import ObservationSpace, Part
from unbraid.data.sight import Sight
from unbraid.export.bots import response_of
from unbraid.export.graph import FLOAT, INT64, Graph, Value
from unbraid.export.sight import image_features
from unbraid.policy.policy import Policy


def onnx_model(policy: Policy, mask_width: int | None) -> onnx.ModelProto:
    """`mask_width` is that of the logs' masks, where it is known."""
    graph, seen, space = Graph(), policy.observation_space, policy.action_space
    states_by, legal = cache(partial(_states, graph, _inputs(graph, seen))), None
    if space.choices and space.masked:
        width = mask_width or sum(len(_ids(each)) for each in space.choices.values())
        flags = graph.columns(graph.input("action_mask", [width]), mask_places(space, width))
        legal = graph("Greater", flags, 0.5)
    amounts, scores = response_of(graph, policy, states_by, legal)
    _action(graph, space, amounts, scores)
    if scores:
        _probabilities(graph, space, scores)
    return graph.model({key: json.dumps(value) for key, value in _legend(seen, space).items()})


def _inputs(graph: Graph, space: ObservationSpace) -> tuple[list[Value], list[Value]]:
    """The numbers, if there are any, and the images."""
    steps, numbers = (space.history,) * (space.history > 1), []
    if space.number_parts:
        shape = (_number_count(space),) if space.pictures else space.shape
        features = _features(graph, space, graph.input("observation", steps + shape))
        numbers.append(graph.shaped(features, space.history * space.numbers))
    return numbers, [graph.input(name, steps + p.shape) for name, p in _images(space).items()]


def _states(graph: Graph, inputs: tuple[list[Value], list[Value]], normaliser: Normaliser) -> Value:
    parts, images = inputs
    if isinstance(normaliser, Sight):
        parts = [*parts, *image_features(graph, normaliser, images)]
    centred = graph("Sub", graph.joined(parts), normaliser.mean)
    return graph.clipped(graph("Mul", centred, normaliser.gain), -LIMIT, LIMIT)


def _number_count(space: ObservationSpace) -> int:
    return sum(prod(part.shape) for part in space.number_parts)


def _images(space: ObservationSpace) -> dict[str, Part]:
    """By the name of their input."""
    parts = [part for part in space.parts if part.picture]
    if len(parts) == len(space.parts) == 1:
        return {"observation": parts[0]}
    return {f"image_{at}": part for at, part in enumerate(parts)}


def _features(graph: Graph, space: ObservationSpace, observation: Value) -> Value:
    """A row for each step. A category that the logs never had is none of those they had."""
    rows = graph.shaped(observation, _number_count(space))
    sources: list[int] = []
    targets: list[float] = []
    flags: list[bool] = []
    first = 0
    for part in space.number_parts:
        codes = _codes(part.categories, part.categories)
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
    matches = graph("Cast", graph("Less", graph("Abs", rows), rounding), to=FLOAT)
    return graph("Where", graph.constant(flags, bool), matches, rows)


def _action(graph: Graph, space: ActionSpace, amounts: Value | None, scores: list[Value]) -> None:
    kind, parts = (FLOAT if amounts else INT64), []
    if amounts:
        low, high, centre, scale = np.transpose(
            [(each.low, each.high, each.centre, each.scale) for each in space.ranges.values()]
        )
        parts.append(graph.clipped(graph("Add", graph("Mul", amounts, scale), centre), low, high))
    for choice, own in zip(space.choices.values(), scores, strict=True):
        codes = graph.ints(_codes(choice.values, _ids(choice)))
        parts.append(graph("Cast", graph("Gather", codes, graph("ArgMax", own, axis=1)), to=kind))
    action = graph.joined(parts)
    if space.kind == "hybrid":
        action = graph.columns(action, np.argsort([*space.ranges, *space.choices]))
    if space.one_hot:
        action = graph("Cast", graph("Equal", action, graph.ints(range(space.shape[0]))), to=INT64)
    graph.output("action", action, kind, space.shape)


def _probabilities(graph: Graph, space: ActionSpace, scores: list[Value]) -> None:
    parts = []
    for choice, own in zip(space.choices.values(), scores, strict=True):
        chances, ids = graph("Softmax", own, axis=1), _ids(choice)
        if ids != choice.values:
            known = {value: at for at, value in enumerate(choice.values)}
            spread = graph.columns(chances, [known.get(each, 0) for each in ids])
            chances = graph("Mul", spread, [each in known for each in ids])
        parts.append(chances)
    width = sum(len(_ids(choice)) for choice in space.choices.values())
    graph.output("probabilities", graph.joined(parts), FLOAT, [width])


def _ids(choice: Choice) -> tuple[int | str, ...]:
    return choice.offered or choice.values


def _codes(values: Sequence[int | str], among: Sequence[int | str]) -> list[int]:
    """A number stands for itself, and a word for its position."""
    return [among.index(each) if isinstance(each, str) else each for each in values]


def _legend(seen: ObservationSpace, space: ActionSpace) -> dict[str, list[dict[str, Any]]]:
    images = [{"input": name, "name": part.name} for name, part in _images(seen).items()]
    return ({"images": images} if images else {}) | {
        "observation": [
            {"name": name, **({"values": part.categories} if part.categories else {})}
            for part in seen.number_parts
            for name in part.column_names()
        ],
        "action": [
            {"name": each.name, "values": _ids(each)}
            if isinstance(each, Choice)
            else {"name": each.name, "low": each.low, "high": each.high}
            for each in space.columns
        ],
    }
