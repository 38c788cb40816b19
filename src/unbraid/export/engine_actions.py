"""A game engine's layout of actions, and ONNX nodes that produce actions in that layout."""

import re
from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

import numpy as np

from unbraid.data.action_kinds import MAX_IDS
from unbraid.data.actions import ActionSpace, Continuous, Discrete
from unbraid.data.log import EngineSpec
from unbraid.errors import InputError
from unbraid.export.observations import codes_of
from unbraid.export.policies import Outputs, to_log_units
from unbraid.policy.onnx_graph import Graph, Value

PART = re.compile(r"\s*(continuous|discrete)\s*[:=]\s*([1-9]\d{0,5})\s*")
UNLEARNED = -1e4  # The logit of an id that never occurs in the logs.


class Control(NamedTuple):
    """One part of an action: `size` continuous values, or one of `size` ids."""

    discrete: bool
    size: int
    first: int  # Its first column in the policy's actions.

    @property
    def columns(self) -> list[int]:
        return list(range(self.first, self.first + (1 if self.discrete else self.size)))


def controls_of(
    space: ActionSpace, engine: EngineSpec | None, mask_width: int | None, given: str | None
) -> list[Control]:
    """Returns the layout that is `given`, or else the recorded one, or else a guess."""
    space = space.recorded
    if given is not None:
        parts = _parse_layout(given)
    elif engine:
        parts = [(False, engine.continuous), *((True, size) for size in engine.branches)]
    else:
        parts = _guess_layout(space, mask_width)
    controls, first = [], 0
    for discrete, size in parts:
        controls.append(Control(discrete, size, first))
        first += 1 if discrete else size
    if first != len(space.columns):
        raise InputError(
            f"--actions covers {first} columns, and the actions have {len(space.columns)}: "
            f"{space.describe()}. Each discrete part counts as one column."
        )
    for control in controls:
        for i in control.columns:
            _require_fit(space.columns[i], control)
    return [control for control in controls if control.size]


def layout_of(controls: Sequence[Control]) -> str:
    """Returns the layout in the syntax of `--actions`."""
    return ",".join(f"{'discrete' if c.discrete else 'continuous'}:{c.size}" for c in controls)


def ids_of(column: Discrete | Continuous) -> list[int]:
    """Returns the engine's id for each learned value."""
    if isinstance(column, Continuous):
        # A button that was never pressed is read as a constant continuous column.
        return [int(column.low)] if column.low == column.high == int(column.low) else []
    return codes_of(column.values, column.offered or column.values)


def control_values(
    graph: Graph, space: ActionSpace, columns: list[int], values: Value | None, logits: list[Value]
) -> Value:
    """Returns continuous values in the log's units, even for columns learned as discrete."""
    parts = [to_log_units(graph, space, values)] if values else []
    order = list(space.recorded.continuous)
    for (i, column), scores in zip(space.discrete.items(), logits, strict=True):
        if i in columns:
            parts.append(graph("Gather", ids_of(column), graph("ArgMax", scores, axis=1)))
            order.append(i)
    return graph.columns(graph.concat(parts), map(order.index, columns))


def control_logits(graph: Graph, space: ActionSpace, control: Control, outputs: Outputs) -> Value:
    """Returns a logit for each of the control's ids, shifted so that the highest is 0."""
    column = space.columns[control.first]
    if isinstance(column, Discrete):
        logits = outputs.logits[list(space.discrete).index(control.first)]
    else:
        logits = graph.columns(str(outputs.greedy), [0])
    logits = graph("Sub", logits, graph("ReduceMax", logits, axes=[1]))
    sources = {action_id: i for i, action_id in enumerate(ids_of(column))}
    spread = graph.columns(logits, [sources.get(action_id, 0) for action_id in range(control.size)])
    known = np.isin(range(control.size), list(sources))
    return graph("Add", graph("Max", spread, UNLEARNED / 2), UNLEARNED * ~known)


def _parse_layout(text: str) -> list[tuple[bool, int]]:
    matches = [PART.fullmatch(part) for part in str(text).lower().split(",")]
    if not all(matches):
        raise InputError(
            f"--actions lists the parts in order, as in continuous:2,discrete:3. This is {text!r}."
        )
    return [(match[1] == "discrete", int(match[2])) for match in matches if match]


def _guess_layout(space: ActionSpace, mask_width: int | None) -> list[tuple[bool, int]]:
    """Adjacent continuous columns form one part, unless they are different entries of a dict."""

    def size(i: int) -> int:
        column = space.columns[i]
        if isinstance(column, Continuous) or min(ids := ids_of(column)) < 0:
            return 0
        flags = mask_width if len(space.discrete) == 1 else None
        return max(max(ids) + 1, len(column.offered), flags or 0, 2)

    entries = [i for i, entry in enumerate(space.entries) for _ in range(prod(entry.shape))]
    runs = groupby(range(len(space.columns)), lambda i: (size(i) > 0, entries[i : i + 1]))
    return [
        part
        for (discrete, _), run in runs
        for part in ([(True, size(i)) for i in run] if discrete else [(False, len(list(run)))])
    ]


def _require_fit(column: Discrete | Continuous, control: Control) -> None:
    if not control.discrete:
        if isinstance(column, Discrete) and column.has_strings:
            raise InputError(f"{column.name} holds strings, so it cannot be continuous.")
    elif not ids_of(column):
        raise InputError(
            f"{column.name} was learned as continuous, but the engine needs an id. Fit again with "
            f"--column '{column.name}=discrete-action'."
        )
    elif not 0 <= min(ids := ids_of(column)) <= max(ids) < control.size <= MAX_IDS:
        raise InputError(
            f"{column.name} runs from {min(ids)} to {max(ids)}, but the engine's ids run from 0 "
            f"to {control.size - 1} (the limit is {MAX_IDS}). Give the agent's layout in --actions."
        )
