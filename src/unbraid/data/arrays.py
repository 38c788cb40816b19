"""Turns arrays with a row per step into a `Log`."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from unbraid.data.boundaries import episode_order, find_boundaries
from unbraid.data.log import Log
from unbraid.errors import InputError


def log_from_arrays(
    observations: ArrayLike,
    actions: ArrayLike,
    *,
    rewards: ArrayLike | None = None,
    terminals: ArrayLike | None = None,
    timeouts: ArrayLike | None = None,
    episode_id: ArrayLike | None = None,
    next_observations: ArrayLike | None = None,
) -> Log:
    given = {
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "terminals": terminals,
        "timeouts": timeouts,
        "episode_id": episode_id,
        "next_observations": next_observations,
    }
    rows = {name: _checked(name, values) for name, values in given.items() if values is not None}
    steps = _common_length(rows)
    notes: tuple[str, ...] = ()
    ids = rows.get("episode_id")
    if ids is not None and (np.diff(order := episode_order(ids)) < 0).any():
        rows = {name: values[order] for name, values in rows.items()}
        ids = rows["episode_id"]
        notes = ("Rows of different episodes were interleaved, and are grouped by episode_id.",)
    following, resets = rows.get("next_observations"), None
    if following is not None:
        if following.shape != rows["observations"].shape:
            raise InputError(
                f"next_observations has shape {following.shape}, but observations "
                f"{rows['observations'].shape}."
            )
        if timeouts is None:
            resets = _resets(rows["observations"], following)
    unflagged = np.zeros(steps, bool)
    boundaries = find_boundaries(
        rows.get("terminals", unflagged), rows.get("timeouts", unflagged), ids, resets
    )
    last_rows = boundaries.stops - 1
    return Log(
        observations=rows["observations"],
        actions=rows["actions"],
        rewards=rows.get("rewards"),
        lengths=boundaries.lengths,
        terminated=boundaries.terminated,
        episode_ids=as_text(np.arange(len(last_rows)) if ids is None else ids[last_rows]),
        final_observations=None if following is None else following[last_rows],
        notes=notes + boundaries.notes,
    )


def as_text(values: ArrayLike) -> list[str]:
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in np.asarray(values).tolist()
    ]


def _checked(name: str, given: ArrayLike) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"the rows of {name} differ in shape. Give one row per step.") from None
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"{name} is empty (shape {values.shape}). It needs a row per step.")
    if name == "episode_id":
        ids = _one_per_row(name, values.astype(str) if values.dtype == object else values)
        if ids.dtype.kind == "f" and np.isnan(ids).any():
            raise InputError(f"episode_id is NaN at row {np.isnan(ids).argmax()}.")
        return ids
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but its type is {values.dtype}.")
    if name in ("terminals", "timeouts"):
        return _flags(name, _one_per_row(name, values))
    if name == "rewards":
        return _one_per_row(name, values)
    return values[:, None] if values.ndim == 1 else values


def _one_per_row(name: str, values: np.ndarray) -> np.ndarray:
    if values.size != len(values):
        raise InputError(f"{name} must have one value per step, but has shape {values.shape}.")
    return values.reshape(-1)


def _flags(name: str, values: np.ndarray) -> np.ndarray:
    odd = (values != 0) & (values != 1)
    if odd.any():
        row = int(odd.argmax())
        raise InputError(f"{name} must be 0 or 1, but is {values[row]} at row {row}.")
    return values.astype(bool)


def _common_length(rows: Mapping[str, np.ndarray]) -> int:
    steps = len(rows["observations"])
    for name, values in rows.items():
        if len(values) != steps:
            raise InputError(
                f"the lengths differ: observations has {steps} rows, but {name} has "
                f"{len(values)}. Each needs one row per step."
            )
    return steps


def _resets(observations: np.ndarray, following: np.ndarray) -> np.ndarray:
    # The tolerance lets the two arrays be stored at different precisions.
    same = np.isclose(following[:-1], observations[1:], rtol=1e-6, atol=1e-9, equal_nan=True)
    return np.append(~same.all(tuple(range(1, same.ndim))), False)
