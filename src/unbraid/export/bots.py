"""Any policy as ONNX, `policy/bots.py`'s too: from observations to amounts and choices' scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.data.normaliser import Normaliser
from unbraid.export.cores import NEVER, core_outputs, credible_merits
from unbraid.export.graph import FLOAT, Graph, Value
from unbraid.policy.bots import Blend, Switch
from unbraid.policy.policy import Policy


class Response(NamedTuple):
    amounts: Value | None  # Encoded.
    scores: list[Value]  # Each choice's logits, masked.


def response_of(
    graph: Graph, policy: Policy, states_by: Callable[[Normaliser], Value], legal: Value | None
) -> Response:
    """`states_by` gives the standardised states, and `legal` has a flag for each logit."""
    space = policy.action_space
    if isinstance(policy, Blend | Switch):
        members = [response_of(graph, each, states_by, legal) for each in policy.members]
        if isinstance(policy, Blend):
            return _mixed(graph, space, members, [graph.constant(w) for w in policy.weights])
        chosen = _chosen(graph, policy, states_by(policy.normaliser))
        weights = [graph.columns(chosen, [at]) for at in range(len(members))]
        return _mixed(graph, space, members, weights)
    amounts, logits = core_outputs(graph, policy.core, space, states_by(policy.normaliser))
    if logits and legal:
        logits = graph("Where", legal, logits, NEVER)
    starts = np.cumsum([0, *space.output_sizes[2:]])
    scores = [
        graph.columns(str(logits), range(start, start + len(choice.values)))
        for start, choice in zip(starts, space.choices.values(), strict=False)
    ]
    return Response(amounts, scores)


def _mixed(
    graph: Graph, space: ActionSpace, members: Sequence[Response], weights: Sequence[Value]
) -> Response:
    def total(values: Sequence[Value]) -> Value:
        return graph("Sum", *(graph("Mul", *pair) for pair in zip(values, weights, strict=True)))

    amounts = None
    if space.ranges:
        amounts = total([graph.clipped(str(each.amounts), *space.bounds) for each in members])
    chances = (
        total([graph("Softmax", each, axis=1) for each in own])
        for own in zip(*(member.scores for member in members), strict=True)
    )
    return Response(amounts, [graph("Max", graph("Log", each), NEVER) for each in chances])


def _chosen(graph: Graph, policy: Switch, states: Value) -> Value:
    """`Chooser.chosen`, one-hot. It adds the memory to the model's inputs and outputs."""
    chooser, patience = policy.chooser, policy.chooser.patience
    memory = graph.input("memory", [2])
    style, held = (graph.columns(memory, [at]) for at in (0, 1))

    def flags(styles: Value) -> Value:
        away = graph("Abs", graph("Sub", styles, range(len(policy.members))))
        return graph("Less", away, 0.5)

    logits, values = (graph.network(each, states) for each in (chooser.classifier, chooser.values))
    merits = credible_merits(graph, logits, values, patience.credibility)
    own = graph("ReduceMax", graph("Where", flags(style), merits, NEVER), axes=[1])
    least = graph("Sub", graph("ReduceMax", merits, axes=[1]), patience.margin)
    content = graph("Or", graph("Less", held, patience.hold), graph("GreaterOrEqual", own, least))
    stays = graph("And", graph("Greater", held, 0), content)
    style = graph("Where", stays, style, graph("Cast", graph("ArgMax", merits, axis=1), to=FLOAT))
    held = graph("Where", stays, graph("Add", held, 1), 1)
    graph.output("next_memory", graph.joined([style, held]), FLOAT, [2])
    return graph("Cast", flags(style), to=FLOAT)
