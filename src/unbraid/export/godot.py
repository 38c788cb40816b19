"""Exports a policy as an ONNX model for the Godot RL Agents plugin."""

from collections.abc import Sequence

import numpy as np
import onnx

from unbraid.data.actions import Continuous
from unbraid.errors import InputError
from unbraid.export.engine_actions import (
    Control,
    control_logits,
    control_values,
    ids_of,
    layout_of,
)
from unbraid.export.observations import make_states_fn, number_count
from unbraid.export.policies import add_policy
from unbraid.policy.onnx_graph import FLOAT, Graph
from unbraid.policy.policy import Policy

ROUNDING = 1e-4


def godot_model(policy: Policy, controls: Sequence[Control]) -> onnx.ModelProto:
    _require_runnable(policy, controls)
    graph, obs_space, space = Graph(), policy.observation_space, policy.action_space
    states_fn = make_states_fn(graph, obs_space, graph.input("obs", [number_count(obs_space)]), [])
    outputs, parts = add_policy(graph, policy, states_fn, None), []
    # If there is a discrete part, the plugin expects standard deviations after continuous values.
    copies = 1 + any(control.discrete for control in controls)
    for control in controls:
        if control.discrete:
            # The plugin takes id 0 unless some logit is above zero.
            parts.append(graph("Add", control_logits(graph, space, control, outputs), 1))
        else:
            values = control_values(graph, space, control.columns, outputs.greedy, outputs.logits)
            parts += [values] * copies
    width = sum(control.size * (1 if control.discrete else copies) for control in controls)
    graph.output("output", graph.concat(parts), FLOAT, [width])
    graph.output("state_outs", graph.input("state_ins", []), FLOAT, [])
    return graph.model({"actions": layout_of(controls)})


def _require_runnable(policy: Policy, controls: Sequence[Control]) -> None:
    space, reason = policy.action_space.recorded, ""
    if policy.observation_space.images:
        reason = "one flat row, and this policy sees images. Fit again with --column NAME=ignore"
    elif policy.observation_space.history > 1:
        reason = "no memory, and this policy has a history. Stack the observations in get_obs"
    elif policy.memory_size:
        reason = "no memory, and switch needs one to keep its style. Export a style or a blend"
    elif space.masked:
        reason = "no mask, and this policy learned with masks, so it would choose illegal actions"
    if reason:
        raise InputError(f"Godot's plugin passes {reason}.")
    for column in (space.columns[i] for c in controls if not c.discrete for i in c.columns):
        values = [column.low, column.high] if isinstance(column, Continuous) else ids_of(column)
        if np.abs(values).max() > 1 + ROUNDING:
            raise InputError(
                f"Godot's plugin clamps continuous actions to ±1, and {column.name} runs from "
                f"{min(values):g} to {max(values):g}. Scale it in get_action and set_action, and "
                "record again."
            )
