"""A policy as one ONNX model, in the units of the logs. The interface is in docs/export.md."""

import json
from typing import Any

import numpy as np
import onnx

from unbraid.data.actions import ActionSpace, Discrete
from unbraid.data.masks import mask_places
from unbraid.data.observations import ObservationSpace, Part
from unbraid.export.observations import codes_of, number_count, states_from
from unbraid.export.policies import in_units, response_of
from unbraid.policy.onnx_graph import FLOAT, INT64, Graph, Value
from unbraid.policy.policy import Policy


def onnx_model(policy: Policy, mask_width: int | None) -> onnx.ModelProto:
    """`mask_width` is that of the logs' masks, where it is known."""
    graph, seen, space = Graph(), policy.observation_space, policy.action_space
    states_by, legal = states_from(graph, seen, *_inputs(graph, seen)), None
    if space.discrete and space.masked:
        width = mask_width or sum(len(_ids(each)) for each in space.discrete.values())
        flags = graph.columns(graph.input("action_mask", [width]), mask_places(space, width))
        legal = graph("Greater", flags, 0.5)
    memory = graph.input("memory", [policy.memory_size]) if policy.memory_size else None
    response = response_of(graph, policy, states_by, legal, memory)
    _action(graph, space, response.amounts, response.scores)
    if response.scores:
        _probabilities(graph, space, response.scores)
    if response.memory:
        graph.output("next_memory", response.memory, FLOAT, [policy.memory_size])
    return graph.model({key: json.dumps(value) for key, value in _legend(seen, space).items()})


def _images(space: ObservationSpace) -> dict[str, Part]:
    """By the name of their input."""
    parts = [part for part in space.parts if part.image]
    if len(parts) == len(space.parts) == 1:
        return {"observation": parts[0]}
    return {f"image_{at}": part for at, part in enumerate(parts)}


def _inputs(graph: Graph, space: ObservationSpace) -> tuple[Value | None, list[Value]]:
    """The numbers, if there are any, and the images."""
    steps = (space.history,) * (space.history > 1)
    shape = (number_count(space),) if space.images else space.shape
    numbers = graph.input("observation", steps + shape) if space.number_parts else None
    return numbers, [graph.input(name, steps + p.shape) for name, p in _images(space).items()]


def _action(graph: Graph, space: ActionSpace, amounts: Value | None, scores: list[Value]) -> None:
    kind, parts = (FLOAT if amounts else INT64), []
    if amounts:
        parts.append(in_units(graph, space, amounts))
    for choice, own in zip(space.discrete.values(), scores, strict=True):
        codes = graph.ints(codes_of(choice.values, _ids(choice)))
        parts.append(graph("Cast", graph("Gather", codes, graph("ArgMax", own, axis=1)), to=kind))
    action = graph.joined(parts)
    if space.kind == "hybrid":
        action = graph.columns(action, np.argsort([*space.recorded.continuous, *space.discrete]))
    if space.one_hot:
        action = graph("Cast", graph("Equal", action, graph.ints(range(space.shape[0]))), to=INT64)
    graph.output("action", action, kind, space.shape)


def _probabilities(graph: Graph, space: ActionSpace, scores: list[Value]) -> None:
    parts = []
    for choice, own in zip(space.discrete.values(), scores, strict=True):
        chances, ids = graph("Softmax", own, axis=1), _ids(choice)
        if ids != choice.values:
            known = {value: at for at, value in enumerate(choice.values)}
            spread = graph.columns(chances, [known.get(each, 0) for each in ids])
            chances = graph("Mul", spread, [each in known for each in ids])
        parts.append(chances)
    width = sum(len(_ids(choice)) for choice in space.discrete.values())
    graph.output("probabilities", graph.joined(parts), FLOAT, [width])


def _ids(choice: Discrete) -> tuple[int | str, ...]:
    return choice.offered or choice.values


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
            if isinstance(each, Discrete)
            else {"name": each.name, "low": each.low, "high": each.high}
            for each in space.recorded.columns
        ],
    }
