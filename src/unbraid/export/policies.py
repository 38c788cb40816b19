"""ONNX nodes that compute the actions of a policy, a blend or `switch` from the states."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.export.angles import decode_angles
from unbraid.export.observations import StatesFn
from unbraid.policy.ensembles import Blend, Switch
from unbraid.policy.head import ILLEGAL
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.policy import Policy
from unbraid.policy.support import onnx_credible_values


class Outputs(NamedTuple):
    greedy: Value | None  # The encoded continuous actions.
    sampled: Value | None  # This equals `greedy` unless samples were requested.
    logits: list[Value]  # The masked logits of each discrete column.
    next_memory: Value | None = None


def add_policy(
    graph: Graph,
    policy: Policy,
    states_fn: StatesFn,
    legal: Value | None,
    memory: Value | None = None,
    sample: bool = False,
) -> Outputs:
    """`legal` has a flag for each logit. `memory` is required if the policy has one."""
    space = policy.action_space
    if isinstance(policy, Blend | Switch):
        members = [add_policy(graph, p, states_fn, legal, sample=sample) for p in policy.members]
        if isinstance(policy, Blend):
            return _blend(graph, policy, members, sample)
        assert memory
        style, memory = _switch(graph, policy, states_fn(policy.normaliser), memory)
        weights = [graph.columns(style, [i]) for i in range(len(members))]
        return _mix(graph, space, members, weights, weights * sample)._replace(next_memory=memory)
    states = states_fn(policy.normaliser)
    greedy, sampled, logits, memory = policy.network.to_onnx(graph, space, states, memory, sample)
    if logits and legal:
        logits = graph("Where", legal, logits, ILLEGAL)
    edges = pairwise(np.cumsum([0, *space.output_sizes[2:]]))
    return Outputs(greedy, sampled, [graph.columns(str(logits), range(*e)) for e in edges], memory)


def to_log_units(graph: Graph, space: ActionSpace, encoded: Value) -> Value:
    """Decodes continuous actions into the continuous columns of `space.recorded`."""
    columns = space.continuous.values()
    low, high, centre, scale = np.transpose([(c.low, c.high, c.centre, c.scale) for c in columns])
    values = graph.clip(graph("Add", graph("Mul", encoded, scale), centre), low, high)
    if not space.angles:
        return values
    return decode_angles(graph, space.angles, values, list(space.continuous))


def _blend(graph: Graph, policy: Blend, members: Sequence[Outputs], sample: bool) -> Outputs:
    picks = []
    if sample and (greedy := members[0].greedy):
        uniform = graph("RandomUniformLike", graph.columns(greedy, [0]))
        edges = [-1, *policy.weights.cumsum()[:-1], 2]
        below = [graph.to_float(graph("Less", uniform, edge)) for edge in edges]
        picks = [graph("Sub", upper, lower) for lower, upper in pairwise(below)]
    weights = list(map(graph.constant, policy.weights))
    return _mix(graph, policy.action_space, members, weights, picks)


def _mix(
    graph: Graph,
    space: ActionSpace,
    members: Sequence[Outputs],
    weights: Sequence[Value],
    picks: Sequence[Value],
) -> Outputs:
    """Averages the members' outputs. `picks`, if any, is 1 for the member whose sample is used."""

    def total(values: Sequence[Value | None], factors: Sequence[Value] = weights) -> Value:
        return graph("Sum", *(graph("Mul", *pair) for pair in zip(values, factors, strict=True)))

    greedy = sampled = None
    if space.continuous:
        greedy = total([graph.clip(str(member.greedy), *space.bounds) for member in members])
        sampled = total([member.sampled for member in members], picks) if picks else greedy
    probabilities = (
        total([graph("Softmax", logits, axis=1) for logits in column])
        for column in zip(*(member.logits for member in members), strict=True)
    )
    return Outputs(greedy, sampled, [graph("Max", graph("Log", p), ILLEGAL) for p in probabilities])


def _switch(graph: Graph, policy: Switch, states: Value, memory: Value) -> tuple[Value, Value]:
    """Computes the `StyleSelector`'s choice as a one-hot style, and the next memory."""
    selector, hysteresis = policy.selector, policy.selector.hysteresis
    style, age = (graph.columns(memory, [i]) for i in (0, 1))

    def one_hot(styles: Value) -> Value:
        return graph("Less", graph("Abs", graph("Sub", styles, range(len(policy.members)))), 0.5)

    logits, values = (graph.network(net, states) for net in (selector.classifier, selector.values))
    values = onnx_credible_values(graph, logits, values, hysteresis.credibility)
    value = graph("ReduceMax", graph("Where", one_hot(style), values, ILLEGAL), axes=[1])
    floor = graph("Sub", graph("ReduceMax", values, axes=[1]), hysteresis.margin)
    keeps = graph("Or", graph("Less", age, hysteresis.hold), graph("GreaterOrEqual", value, floor))
    stays = graph("And", graph("Greater", age, 0), keeps)
    style = graph("Where", stays, style, graph.to_float(graph("ArgMax", values, axis=1)))
    age = graph("Where", stays, graph("Add", age, 1), 1)
    return graph.to_float(one_hot(style)), graph.concat([style, age])
