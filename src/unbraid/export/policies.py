"""Any policy as ONNX, ensembles too: from observations to amounts and choices' scores."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.export.angles import from_continuous
from unbraid.export.observations import StatesBy
from unbraid.policy.ensembles import Blend, Switch
from unbraid.policy.head import ILLEGAL
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.policy import Policy
from unbraid.policy.support import onnx_credible_values


class Response(NamedTuple):
    amounts: Value | None  # Encoded.
    drawn: Value | None  # Likewise; the same, unless draws were asked for.
    scores: list[Value]  # Each choice's logits, masked.
    memory: Value | None = None  # For the next step.


def response_of(
    graph: Graph,
    policy: Policy,
    states_by: StatesBy,
    legal: Value | None,
    memory: Value | None = None,
    sample: bool = False,
) -> Response:
    """`legal` has a flag for each logit. `memory` is needed if the policy has one."""
    space = policy.action_space
    if isinstance(policy, Blend | Switch):
        members = [response_of(graph, p, states_by, legal, sample=sample) for p in policy.members]
        if isinstance(policy, Blend):
            return _blended(graph, policy, members, sample)
        assert memory
        chosen, memory = _chosen(graph, policy, states_by(policy.normaliser), memory)
        weights = [graph.columns(chosen, [at]) for at in range(len(members))]
        return _mixed(graph, space, members, weights, weights * sample)._replace(memory=memory)
    states = states_by(policy.normaliser)
    amounts, drawn, logits, memory = policy.network.to_onnx(graph, space, states, memory, sample)
    if logits and legal:
        logits = graph("Where", legal, logits, ILLEGAL)
    starts = np.cumsum([0, *space.output_sizes[2:]])
    scores = [
        graph.columns(str(logits), range(start, start + len(choice.values)))
        for start, choice in zip(starts, space.discrete.values(), strict=False)
    ]
    return Response(amounts, drawn, scores, memory)


def in_units(graph: Graph, space: ActionSpace, amounts: Value) -> Value:
    """A column for each range of `space.recorded`."""
    low, high, centre, scale = np.transpose(
        [(each.low, each.high, each.centre, each.scale) for each in space.continuous.values()]
    )
    values = graph.clipped(graph("Add", graph("Mul", amounts, scale), centre), low, high)
    if not space.angles:
        return values
    return from_continuous(graph, space.angles, values, list(space.continuous))


def _blended(graph: Graph, policy: Blend, members: Sequence[Response], sample: bool) -> Response:
    picks = []
    if sample and (amounts := members[0].amounts):
        point = graph("RandomUniformLike", graph.columns(amounts, [0]))
        edges = [-1, *policy.weights.cumsum()[:-1], 2]
        below = [graph.to_float(graph("Less", point, edge)) for edge in edges]
        picks = [graph("Sub", upper, lower) for lower, upper in pairwise(below)]
    weights = [graph.constant(each) for each in policy.weights]
    return _mixed(graph, policy.action_space, members, weights, picks)


def _mixed(
    graph: Graph,
    space: ActionSpace,
    members: Sequence[Response],
    weights: Sequence[Value],
    picks: Sequence[Value],
) -> Response:
    """`picks`, if any, flag the member whose draw stands."""

    def total(values: Sequence[Value | None], shares: Sequence[Value] = weights) -> Value:
        return graph("Sum", *(graph("Mul", *pair) for pair in zip(values, shares, strict=True)))

    amounts = drawn = None
    if space.continuous:
        amounts = total([graph.clipped(str(each.amounts), *space.bounds) for each in members])
        drawn = total([each.drawn for each in members], picks) if picks else amounts
    chances = (
        total([graph("Softmax", each, axis=1) for each in own])
        for own in zip(*(member.scores for member in members), strict=True)
    )
    return Response(amounts, drawn, [graph("Max", graph("Log", each), ILLEGAL) for each in chances])


def _chosen(graph: Graph, policy: Switch, states: Value, memory: Value) -> tuple[Value, Value]:
    """`StyleSelector.chosen`: the style, one-hot, and the next memory."""
    selector, hysteresis = policy.selector, policy.selector.hysteresis
    style, held = (graph.columns(memory, [at]) for at in (0, 1))

    def flags(styles: Value) -> Value:
        away = graph("Abs", graph("Sub", styles, range(len(policy.members))))
        return graph("Less", away, 0.5)

    logits, values = (
        graph.network(each, states) for each in (selector.classifier, selector.values)
    )
    merits = onnx_credible_values(graph, logits, values, hysteresis.credibility)
    own = graph("ReduceMax", graph("Where", flags(style), merits, ILLEGAL), axes=[1])
    least = graph("Sub", graph("ReduceMax", merits, axes=[1]), hysteresis.margin)
    content = graph("Or", graph("Less", held, hysteresis.hold), graph("GreaterOrEqual", own, least))
    stays = graph("And", graph("Greater", held, 0), content)
    style = graph("Where", stays, style, graph.to_float(graph("ArgMax", merits, axis=1)))
    held = graph("Where", stays, graph("Add", held, 1), 1)
    return graph.to_float(flags(style)), graph.joined([style, held])
