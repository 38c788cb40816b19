"""A policy as the ONNX model that Unity ML-Agents runs."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np
import onnx

from unbraid.data.actions import ActionSpace
from unbraid.data.engine_spec import EngineSpec, sensor_name
from unbraid.data.observations import ObservationSpace, Part
from unbraid.errors import InputError
from unbraid.export.engine_actions import Control, amounts_at, described, ids_of, logits_of
from unbraid.export.observations import number_count, states_from
from unbraid.export.policies import Response, response_of
from unbraid.policy.head import ILLEGAL
from unbraid.policy.onnx_graph import FLOAT, INT64, Graph, Value
from unbraid.policy.policy import Policy

MODEL_VERSION = 3
MAX_COLOURS = 4


def unity_model(
    policy: Policy, controls: Sequence[Control], engine: EngineSpec | None
) -> onnx.ModelProto:
    graph, seen, space = Graph(), policy.observation_space, policy.action_space
    row, legend = _sensed(graph, seen, engine)
    branches = [each for each in controls if each.discrete]
    masks = graph.input("action_masks", [sum(b.size for b in branches)]) if branches else None

    # The memory is the policy's own, and then a history's: whether it has begun, and its rows.
    width = sum(prod(part.shape) for part in seen.all_parts)
    split, past = policy.memory_size, (seen.history - 1) * width
    size, kept, memory = split + (past and past + 1), [], ""
    if size:
        memory = graph.shaped(graph.input("recurrent_in", [1, size]), size)
    if past:
        begun = graph("Greater", graph.sliced(memory, split, split + 1), 0)
        fresh = graph.joined([row] * (seen.history - 1))
        row = graph.joined(
            [graph("Where", begun, graph.sliced(memory, split + 1, size), fresh), row]
        )
        kept = [
            graph("Max", graph.to_float(begun), 1),
            graph.sliced(row, width, past + width),
        ]

    states_by = states_from(
        graph, seen, *_apart(graph, seen, graph.shaped(row, seen.history, width))
    )
    legal = _legal(graph, space, branches, masks) if masks and space.discrete else None
    held = graph.sliced(memory, 0, split) if split else None
    response = response_of(graph, policy, states_by, legal, held, sample=True)
    graph.constant_output("version_number", [MODEL_VERSION])
    graph.constant_output("memory_size", [size])
    if columns := [at for each in controls if not each.discrete for at in each.columns]:
        _continuous(graph, space, columns, response)
    if masks:
        _discrete(graph, space, branches, masks, response)
    if size:
        following = graph.joined([*filter(None, [response.memory]), *kept])
        graph.output("recurrent_out", following, FLOAT, [1, size])
    return graph.model({"sensors": legend, "actions": described(controls)})


def _sensed(graph: Graph, space: ObservationSpace, engine: EngineSpec | None) -> tuple[Value, str]:
    """One step's parts side by side, as `act` takes them; and what each input is."""
    sensors = _recorded(space, engine) if engine else _derived(space)
    flat, legend = {}, []
    for at, (shape, parts) in enumerate(sensors):
        if len(shape) > 3:
            raise InputError(f"Unity's sensors have up to three axes, and one would be {shape}.")
        picture = parts[0].image if parts else None
        # What Unity recorded has its channels first, however many, unless it is an older camera.
        turned = picture and not picture.channels_first and not (engine and shape[-1] > MAX_COLOURS)
        if picture and turned:
            shape = (picture.layout[2], *picture.layout[:2])
        value = graph.input(sensor_name(at), shape)
        if turned:
            value = graph("Transpose", value, perm=[0, 2, 3, 1])
        if picture and not engine:
            # A camera gives 0 to 1.
            value = graph("Add", graph("Mul", value, picture.high - picture.low), picture.low)
        if parts:
            flat[parts[0].path] = graph.shaped(value, prod(shape))
        names = ", ".join(part.name for part in parts) or "not used"
        legend.append(
            f"{sensor_name(at)} {list(shape)}" + f" ({names})" * (names != sensor_name(at))
        )
    return graph.joined([flat[p.path] for p in space.all_parts if p.path in flat]), "; ".join(
        legend
    )


Sensors = list[tuple[tuple[int, ...], list[Part]]]


def _recorded(space: ObservationSpace, engine: EngineSpec) -> Sensors:
    """Unity feeds every sensor, those that were ignored too."""
    parts = space.all_parts
    if len(engine.sensors) == 1:
        return [(engine.sensors[0], list(parts))]
    return [
        (shape, [part for part in parts if part.name == sensor_name(at)])
        for at, shape in enumerate(engine.sensors)
    ]


def _derived(space: ObservationSpace) -> Sensors:
    """Each array is a sensor, but a table's columns make one vector. Unity sorts them by name."""
    sensors = [(part.shape, [part]) for part in space.all_parts]
    if all(part.shape for part in space.all_parts):
        return sorted(sensors, key=lambda sensor: sensor[1][0].path)
    images = sensors[len(space.number_parts) :]
    return [*images, ((number_count(space),), list(space.number_parts))]


def _apart(graph: Graph, space: ObservationSpace, steps: Value) -> tuple[Value | None, list[Value]]:
    edges = list(accumulate([number_count(space), *(prod(each.shape) for each in space.images)]))
    numbers = graph.sliced(steps, 0, edges[0], axis=2) if edges[0] else None
    return numbers, [graph.sliced(steps, start, stop, axis=2) for start, stop in pairwise(edges)]


def _legal(graph: Graph, space: ActionSpace, branches: Sequence[Control], masks: Value) -> Value:
    """A flag for each of the policy's logits. What Unity takes for an amount has no mask."""
    offsets = np.cumsum([0, *(each.size for each in branches)])
    starts = {each.first: start for each, start in zip(branches, offsets, strict=False)}
    owners = [(at, each) for at, choice in space.discrete.items() for each in ids_of(choice)]
    flags = graph.columns(masks, [starts[at] + each if at in starts else 0 for at, each in owners])
    return graph("Greater", graph("Add", flags, [at not in starts for at, _ in owners]), 0.5)


def _continuous(graph: Graph, space: ActionSpace, columns: list[int], response: Response) -> None:
    noisy = [_noisy(graph, each) for each in response.scores]
    drawn = amounts_at(graph, space, columns, response.drawn, noisy)
    graph.output("continuous_actions", drawn, FLOAT, [len(columns)])
    graph.constant_output("continuous_action_output_shape", [len(columns)])
    greedy = amounts_at(graph, space, columns, response.amounts, response.scores)
    graph.output("deterministic_continuous_actions", greedy, FLOAT, [len(columns)])


def _discrete(
    graph: Graph, space: ActionSpace, branches: Sequence[Control], masks: Value, response: Response
) -> None:
    logits, start = [], 0
    for each in branches:
        # Where no learned id is allowed, one that is allowed still wins.
        allowed = graph("Greater", graph.sliced(masks, start, start := start + each.size), 0.5)
        logits.append(graph("Where", allowed, logits_of(graph, space, each, response), ILLEGAL))

    def output(name: str, scores: Sequence[Value]) -> None:
        ids = graph.joined([graph("ArgMax", each, axis=1) for each in scores])
        graph.output(name, ids, INT64, [len(branches)])

    output("discrete_actions", [_noisy(graph, each) for each in logits])
    graph.constant_output("discrete_action_output_shape", [[each.size for each in branches]])
    output("deterministic_discrete_actions", logits)


def _noisy(graph: Graph, logits: Value) -> Value:
    """The highest of these is a draw (the Gumbel-max trick)."""
    uniform = graph.clipped(graph("RandomUniformLike", logits), 1e-9, 1 - 1e-7)
    return graph("Sub", logits, graph("Log", graph("Neg", graph("Log", uniform))))
