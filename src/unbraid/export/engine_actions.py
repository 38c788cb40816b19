"""An agent's actions as a game engine lays them out, and a policy's answers in that form."""

import re
from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple

import numpy as np

from unbraid.data.action_kinds import MAX_IDS
from unbraid.data.actions import ActionSpace, Continuous, Discrete
from unbraid.data.engine_spec import EngineSpec
from unbraid.errors import InputError
from unbraid.export.policies import Response, in_units
from unbraid.policy.onnx_graph import Graph, Value

PART = re.compile(r"\s*(continuous|discrete)\s*[:=]\s*([1-9]\d{0,5})\s*")
UNLEARNED = -1e4  # The logit of an id that the logs never had.


class Control(NamedTuple):
    """`size` amounts, or one choice among `size` ids."""

    discrete: bool
    size: int
    first: int  # Its column in the policy's actions.

    @property
    def columns(self) -> range:
        return range(self.first, self.first + (1 if self.discrete else self.size))


def controls_of(
    space: ActionSpace, engine: EngineSpec | None, mask_width: int | None, given: str | None
) -> list[Control]:
    """As `given`, or as the engine recorded them, or else as the logs suggest."""
    space = space.recorded
    if given is not None:
        parts = _parsed(given)
    elif engine:
        parts = [(False, engine.continuous), *((True, size) for size in engine.branches)]
    else:
        parts = _guessed(space, mask_width)
    controls, first = [], 0
    for discrete, size in parts:
        controls.append(Control(discrete, size, first))
        first = controls[-1].columns.stop
    if first != len(space.columns):
        raise InputError(
            f"--actions covers {first} columns, and the actions have {len(space.columns)}: "
            f"{space.describe()}. A discrete part covers one."
        )
    for control in controls:
        for at in control.columns:
            _require_fit(space.columns[at], control)
    return [each for each in controls if each.size]


def described(controls: Sequence[Control]) -> str:
    """As `--actions` takes it."""
    return ",".join(f"{'discrete' if c.discrete else 'continuous'}:{c.size}" for c in controls)


def ids_of(choice: Discrete | Continuous) -> list[int]:
    """The engine's id of each learned value. A word's is its position."""
    if isinstance(choice, Continuous):
        # A button that was never pressed is read as an amount that never changes.
        return [int(choice.low)] if choice.low == choice.high == int(choice.low) else []
    among = choice.offered or choice.values
    return [among.index(each) if isinstance(each, str) else each for each in choice.values]


def amounts_at(
    graph: Graph,
    space: ActionSpace,
    columns: Sequence[int],
    amounts: Value | None,
    scores: list[Value],
) -> Value:
    """In the user's units. A stick that keys drove may have been learned as a choice."""
    parts = [in_units(graph, space, amounts)] if amounts else []
    places = list(space.recorded.continuous)
    for (at, choice), own in zip(space.discrete.items(), scores, strict=True):
        if at in columns:
            parts.append(graph("Gather", ids_of(choice), graph("ArgMax", own, axis=1)))
            places.append(at)
    return graph.columns(graph.joined(parts), map(places.index, columns))


def logits_of(graph: Graph, space: ActionSpace, control: Control, response: Response) -> Value:
    """One for each of the control's ids. The highest is 0."""
    column = space.columns[control.first]
    if isinstance(column, Discrete):
        own = response.scores[list(space.discrete).index(control.first)]
    else:
        own = graph.columns(str(response.amounts), [0])
    own = graph("Sub", own, graph("ReduceMax", own, axes=[1]))
    places = {each: at for at, each in enumerate(ids_of(column))}
    spread = graph.columns(own, [places.get(each, 0) for each in range(control.size)])
    known = np.isin(range(control.size), list(places))
    return graph("Add", graph("Max", spread, UNLEARNED / 2), UNLEARNED * ~known)


def _parsed(text: str) -> list[tuple[bool, int]]:
    found = [PART.fullmatch(part) for part in str(text).lower().split(",")]
    if not all(found):
        raise InputError(
            f"--actions lists the parts in order, as in continuous:2,discrete:3. This is {text!r}."
        )
    return [(each[1] == "discrete", int(each[2])) for each in found if each]


def _guessed(space: ActionSpace, mask_width: int | None) -> list[tuple[bool, int]]:
    """Neighbouring amounts are one part, unless the logs name them apart."""

    def size(at: int) -> int:
        column = space.columns[at]
        if isinstance(column, Continuous) or min(ids := ids_of(column)) < 0:
            return 0
        flags = mask_width if len(space.discrete) == 1 else None
        return max(max(ids) + 1, len(column.offered), flags or 0, 2)

    entries = [at for at, entry in enumerate(space.entries) for _ in range(prod(entry.shape))]
    runs = groupby(range(len(space.columns)), lambda at: (size(at) > 0, entries[at : at + 1]))
    return [
        part
        for (discrete, _), run in runs
        for part in ([(True, size(at)) for at in run] if discrete else [(False, len(list(run)))])
    ]


def _require_fit(column: Discrete | Continuous, control: Control) -> None:
    if not control.discrete:
        if isinstance(column, Discrete) and column.has_strings:
            raise InputError(f"{column.name} holds words, so it cannot be continuous.")
    elif not ids_of(column):
        raise InputError(
            f"{column.name} was learned as an amount, and the engine wants an id. Fit again with "
            f"--column '{column.name}=discrete-action'."
        )
    elif not 0 <= min(ids := ids_of(column)) <= max(ids) < control.size <= MAX_IDS:
        raise InputError(
            f"{column.name} runs from {min(ids)} to {max(ids)}, and the engine's ids from 0 to "
            f"{control.size - 1}, of at most {MAX_IDS}. Give --actions as the agent has them."
        )
