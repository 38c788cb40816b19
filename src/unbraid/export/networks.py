"""Each core of `policy/` as ONNX: from standardised states to encoded amounts, and logits."""

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.export.graph import FLOAT, Graph, Value
from unbraid.policy.head import LOG_STD_RANGE
from unbraid.policy.mlp import MLP
from unbraid.policy.residual_actor import ResidualActor

NEVER = -1e30


def core_outputs(
    graph: Graph, core: MLP | ResidualActor, space: ActionSpace, states: Value, sample: bool
) -> tuple[Value | None, Value | None, Value | None]:
    """The ranges' greedy values, a draw of them if it `sample`, and the choices' logits.

    None where there are none. An actor, and a squashed policy, draw their greedy values.
    """
    if isinstance(core, ResidualActor):
        return (greedy := _actor(graph, core, states)), greedy, None
    outputs, ranges = graph.network(core.layers, states), len(space.continuous)
    if core.squashed:
        return (greedy := _from_unit(graph, space, graph("Tanh", outputs))), greedy, None
    logits = range(2 * ranges, sum(space.output_sizes))
    mean = drawn = graph.columns(outputs, range(ranges)) if ranges else None
    if mean and sample:
        std = _deviation(graph, graph.columns(outputs, range(ranges, 2 * ranges)))
        drawn = graph("Add", mean, graph("Mul", std, graph("RandomNormalLike", mean)))
    return mean, drawn, graph.columns(outputs, logits) if logits else None


def credible_merits(graph: Graph, logits: Value, merits: Value, credibility: float) -> Value:
    least = graph("Sub", graph("ReduceMax", logits, axes=[1]), np.log(credibility))
    return graph("Where", graph("Less", logits, least), NEVER, merits)


def _from_unit(graph: Graph, space: ActionSpace, unit: Value) -> Value:
    low, high = space.bounds
    return graph("Add", graph("Mul", unit, (high - low) / 2), (low + high) / 2)


def _actor(graph: Graph, actor: ResidualActor, states: Value) -> Value:
    support, radius = actor.support, actor.described.radius
    space, styles = support.coordinates.space, len(support.behaviours)
    width = len(space.columns)
    move = graph.columns(graph.network(actor.residual, states), range(width))
    if radius is not None:
        squares = graph("ReduceSum", graph("Mul", move, move), graph.ints([1]))
        move = graph("Div", graph("Mul", move, radius), graph("Sqrt", graph("Add", squares, 1)))
    candidates = []
    for style, layers in enumerate(support.behaviours):
        outputs, own = graph.network(layers, states), move
        if radius is not None:
            own = graph(
                "Mul", move, _deviation(graph, graph.columns(outputs, range(width, 2 * width)))
            )
            outputs = graph.network(actor.anchors[style], states)
        candidate = graph("Add", graph.columns(outputs, range(width)), own)
        candidates.append(graph.clipped(candidate, *space.bounds))
    if radius is None:
        pairs = (graph.joined([states, each]) for each in candidates)
        merits = graph.joined([graph.network(actor.value_network, pair) for pair in pairs])
    else:
        merits = graph.network(actor.value_network, states)
    logits = graph.network(support.classifier, states)
    merits = credible_merits(graph, logits, merits, support.region.credibility)
    chosen = graph("Equal", graph("ArgMax", merits, axis=1), graph.ints(range(styles)))
    weights = graph.shaped(graph("Cast", chosen, to=FLOAT), styles, 1)
    weighted = graph("Mul", graph.shaped(graph.joined(candidates), styles, width), weights)
    action = graph("ReduceSum", weighted, graph.ints([1]), keepdims=0)
    if support.region.atanh:
        return _from_unit(graph, support.coordinates.actions, graph("Tanh", action))
    return action


def _deviation(graph: Graph, spread: Value) -> Value:
    low, high = LOG_STD_RANGE
    bent = graph("Mul", graph("Tanh", graph("Mul", spread, 0.5)), (high - low) / 2)
    return graph("Exp", graph("Add", bent, (low + high) / 2))
