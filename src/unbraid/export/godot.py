"""Exports a policy as an ONNX model for the Godot RL Agents plugin."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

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
from unbraid.export.history import history_size, recall_history
from unbraid.export.observations import number_count
from unbraid.export.policies import Signals, add_policy, random_noise
from unbraid.policy.ensembles import Switch
from unbraid.policy.onnx_graph import FLOAT, Graph
from unbraid.policy.policy import Policy

ROUNDING = 1e-4
# The plugin clamps the memory to ±1, like any action. Scaling by a power of two loses nothing.
MEMORY_SCALE = 2.0**-32


def godot_model(
    policy: Policy, controls: Sequence[Control], stateful: bool = False
) -> onnx.ModelProto:
    """The plugin has no memory. A `stateful` model returns it as an action, to be observed next."""
    _require_runnable(policy, controls, stateful)
    graph, obs_space, space = Graph(), policy.observation_space, policy.action_space
    size = stateful * (policy.memory_size + history_size(obs_space))
    observed = {"the observation": number_count(obs_space)}
    observed |= {"the skill": int(stateful and bool(policy.dial)), "the memory": size}
    obs, edges = (
        graph.input("obs", [sum(observed.values())]),
        accumulate(observed.values(), initial=0),
    )
    row, skill, memory = (graph.slice(obs, a, b) if a < b else None for a, b in pairwise(edges))
    assert row
    memory = memory and graph("Div", memory, MEMORY_SCALE)
    states_fn, kept = recall_history(graph, obs_space, row, memory, policy.memory_size)
    noise = random_noise(graph, policy, row) if stateful else None
    outputs, parts = add_policy(graph, policy, states_fn, Signals(None, memory, noise, skill)), []
    # If there is a discrete part, the plugin expects standard deviations after continuous values.
    copies = 1 + any(control.discrete for control in controls)
    for control in controls:
        if control.discrete:
            # The plugin takes id 0 unless some logit is above zero.
            parts.append(graph("Add", control_logits(graph, space, control, outputs), 1))
        else:
            values = control_values(graph, space, control.columns, outputs.greedy, outputs.logits)
            parts += [values] * copies
    if size:
        next_memory = graph.concat([*filter(None, [outputs.next_memory]), *kept])
        parts += [graph("Mul", next_memory, MEMORY_SCALE)] * copies
        controls = [*controls, Control(False, size, len(space.columns))]
    width = sum(control.size * (1 if control.discrete else copies) for control in controls)
    graph.output("output", graph.concat(parts), FLOAT, [width])
    graph.output("state_outs", graph.input("state_ins", []), FLOAT, [])
    legend = ", then ".join(f"{name} ({count})" for name, count in observed.items() if count)
    return graph.model({"actions": layout_of(controls)} | ({"obs": legend} if stateful else {}))


def _require_runnable(policy: Policy, controls: Sequence[Control], stateful: bool) -> None:
    space, reason = policy.action_space.recorded, ""
    if policy.observation_space.images:
        reason = "one flat row, and this policy sees images. Fit again with --column NAME=ignore"
    elif policy.observation_space.history > 1 and not stateful:
        reason = "no memory, and this policy has a history. Export it with --stateful"
    elif isinstance(policy, Switch) and not stateful:
        reason = "no memory, and switch needs one to keep its style. Export it with --stateful"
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
