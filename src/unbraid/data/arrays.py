"""Turns arrays with a row per step into a `Log`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unbraid.data.boundaries import Marks, by_first_appearance, find_boundaries
from unbraid.data.fields import (
    Field,
    as_text,
    first_not_flag,
    leaves,
    require_numbers,
    require_rows,
)
from unbraid.data.log import Log
from unbraid.data.stores.array_store import blocks_of, current_store
from unbraid.errors import InputError


def log_from_arrays(
    observations: Any,
    actions: Any,
    *,
    rewards: ArrayLike | None = None,
    terminals: ArrayLike | None = None,
    timeouts: ArrayLike | None = None,
    episode_id: ArrayLike | None = None,
    next_observations: Any = None,
    action_mask: ArrayLike | None = None,
) -> Log:
    """Observations and actions are arrays, or nested dicts of them."""
    seen, done = fields_of(observations, "observations"), fields_of(actions, "actions")
    following = (
        () if next_observations is None else fields_of(next_observations, "next_observations")
    )
    given = {
        "rewards": rewards,
        "terminals": terminals,
        "timeouts": timeouts,
        "episode_id": episode_id,
        "action_mask": action_mask,
    }
    rows = {name: _checked(name, values) for name, values in given.items() if values is not None}
    steps = common_length(
        [
            *((field.name or "observations", len(field.values)) for field in seen),
            *((field.name or "actions", len(field.values)) for field in done),
            *((name, len(values)) for name, values in rows.items()),
        ]
    )
    if following:
        _require_same_layout(seen, following)
    unflagged, ids = np.zeros(steps, bool), rows.get("episode_id")
    marks = Marks(
        rows.get("terminals", unflagged),
        rows.get("timeouts", unflagged),
        None if ids is None else by_first_appearance(ids),
    )
    log = log_from_rows(seen, done, marks, rows.get("rewards"), rows.get("action_mask"), following)
    if ids is not None:
        log = replace(log, episode_ids=as_text(ids[log.origins_of(log.lengths.cumsum() - 1)]))
    return replace(log, nested_actions=bool(done[0].path))


def log_from_rows(
    observations: Sequence[Field],
    actions: Sequence[Field],
    marks: Marks,
    rewards: np.ndarray | None,
    masks: np.ndarray | None,
    following: Sequence[Field],
) -> Log:
    """With the rows put in order, and the episodes named by their positions."""
    found = find_boundaries(marks, _resets(observations, following) if following else None)
    order = slice(None) if found.order is None else found.order

    def ordered(values: np.ndarray | None) -> np.ndarray | None:
        if values is None or found.order is None:
            return values
        return current_store().take(values, found.order)

    last_rows = found.lengths.cumsum() - 1
    if following:
        origins = last_rows if found.order is None else found.order[last_rows]
        observations = [
            now if now.strings else replace(now, final=current_store().take(then.values, origins))
            for now, then in zip(observations, following, strict=True)
        ]
    return Log(
        observations=tuple(field.at(order) for field in observations),
        actions=tuple(field.at(order) for field in actions),
        rewards=ordered(rewards),
        lengths=found.lengths,
        terminated=found.terminated,
        episode_ids=as_text(np.arange(len(last_rows))),
        masks=ordered(masks),
        origins=found.order,
        bounded=found.marked,
        notes=found.notes,
    )


def fields_of(tree: Any, role: str) -> tuple[Field, ...]:
    if fields := tuple(Field.of(path, values, role) for path, values in leaves(tree)):
        return fields
    raise InputError(f"{role} is an empty dict. It needs arrays with a row per step.")


def one_per_row(name: str, values: np.ndarray) -> np.ndarray:
    if values.size != len(values):
        raise InputError(f"{name} must have one value per step, but has shape {values.shape}.")
    return values.reshape(-1)


def flags_of(name: str, values: np.ndarray) -> np.ndarray:
    if place := first_not_flag(require_numbers(name, values)):
        raise InputError(f"{name} must be 0 or 1, but is {values[place]} at row {place[0]}.")
    return current_store().copy(values, bool)


def common_length(lengths: Sequence[tuple[str, int]]) -> int:
    first, steps = lengths[0]
    for name, length in lengths:
        if length != steps:
            raise InputError(
                f"the lengths differ: {first} has {steps} rows, but {name} has {length}. "
                "Each needs one row per step."
            )
    return steps


def _checked(name: str, given: ArrayLike) -> np.ndarray:
    values = require_rows(name, given)
    if name == "action_mask":
        return flags_of(name, values.reshape(len(values), -1))
    values = one_per_row(name, values)
    if name == "episode_id":
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise InputError(f"episode_id is NaN at row {np.isnan(values).argmax()}.")
        return np.array(as_text(values)) if values.dtype == object else values
    return require_numbers(name, values) if name == "rewards" else flags_of(name, values)


def _require_same_layout(seen: Sequence[Field], following: Sequence[Field]) -> None:
    ours, theirs = ({f.name: f.values.shape for f in fields} for fields in (seen, following))
    if ours != theirs:
        raise InputError(
            f"next_observations has shape {theirs.get('', theirs)}, but observations "
            f"{ours.get('', ours)}."
        )


def _resets(seen: Sequence[Field], following: Sequence[Field]) -> np.ndarray:
    resets = np.zeros(len(seen[0].values), bool)
    for now, then in zip(seen, following, strict=True):
        if not now.strings:
            # The tolerance lets the two arrays be stored at different precisions.
            promised, came = then.table[:-1], now.table[1:]
            for block in blocks_of(came):
                rows = np.flatnonzero((promised[block] != came[block]).any(1)) + block.start
                same = np.isclose(promised[rows], came[rows], 1e-6, 1e-9, equal_nan=True)
                resets[rows] |= ~same.all(1)
    return resets


def with_metadata(log: Log, metadata: Mapping[str, ArrayLike]) -> Log:
    for name, values in metadata.items():
        if np.shape(values) != log.lengths.shape:
            raise InputError(
                f"Metadata {name!r} has shape {np.shape(values)}, but needs one value for "
                f"each of the {len(log.lengths)} episodes."
            )
    return replace(log, metadata={name: as_text(values) for name, values in metadata.items()})
