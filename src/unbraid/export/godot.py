"""A policy as the ONNX model that the Godot RL Agents plugin runs."""

from collections.abc import Sequence

import numpy as np
import onnx

from unbraid.data.actions import Continuous
from unbraid.errors import InputError
from unbraid.export.engine_actions import Control, amounts_at, described, ids_of, logits_of
from unbraid.export.observations import number_count, states_from
from unbraid.export.policies import response_of
from unbraid.policy.onnx_graph import FLOAT, Graph, Value
from unbraid.policy.policy import Policy

ROUNDING = 1e-4


def godot_model(policy: Policy, controls: Sequence[Control]) -> onnx.ModelProto:
    _require_runnable(policy, controls)
    graph, seen, space = Graph(), policy.observation_space, policy.action_space
    states_by = states_from(graph, seen, graph.input("obs", [number_count(seen)]), [])
    response, parts, width = response_of(graph, policy, states_by, None), list[Value](), 0
    # Beside a discrete part, the plugin skips the place of each continuous part's deviations.
    copies = 1 + any(each.discrete for each in controls)
    for control in controls:
        if control.discrete:
            # The plugin takes id 0 unless some logit is above zero.
            own = [graph("Add", logits_of(graph, space, control, response), 1)]
        else:
            values = amounts_at(graph, space, control.columns, response.amounts, response.scores)
            own = [values] * copies
        parts, width = parts + own, width + len(own) * control.size
    graph.output("output", graph.joined(parts), FLOAT, [width])
    graph.output("state_outs", graph.input("state_ins", []), FLOAT, [])
    return graph.model({"actions": described(controls)})


def _require_runnable(policy: Policy, controls: Sequence[Control]) -> None:
    seen, space = policy.observation_space, policy.action_space.recorded
    forgets = "carries no memory between steps"
    reasons = {
        "passes one flat row, and this policy sees images. Fit again with --column NAME=ignore": (
            seen.images
        ),
        f"{forgets}, and this policy has a history. Stack the observations in get_obs": (
            seen.history > 1
        ),
        f"{forgets}, and switch needs one to hold its style. Export a style or a blend": (
            policy.memory_size
        ),
        "passes no mask, and this policy learned with masks, so it would choose illegal actions": (
            space.masked
        ),
    }
    for reason, holds in reasons.items():
        if holds:
            raise InputError(f"Godot's plugin {reason}.")
    for column in (space.columns[at] for c in controls if not c.discrete for at in c.columns):
        values = [column.low, column.high] if isinstance(column, Continuous) else ids_of(column)
        if np.abs(values).max() > 1 + ROUNDING:
            raise InputError(
                f"Godot's plugin clamps continuous actions to ±1, and {column.name} runs from "
                f"{min(values):g} to {max(values):g}. Scale it in get_action and set_action, and "
                "record again."
            )
