"""One action as a user gives it, of any kind, in the form that it has inside."""

from functools import reduce
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from unbraid.data.actions import ActionSpace, Continuous, Entry
from unbraid.errors import InputError


def encoded_action(space: ActionSpace, given: Any) -> np.ndarray | None:
    """The inverse of `ActionSpace.decode`. None for a choice that was never recorded."""
    try:
        values = [
            value
            for entry in space.entries or (Entry((), space.shape),)
            for value in _values(reduce(getitem, entry.path, given), prod(entry.shape))
        ]
        if space.one_hot:
            if sorted(values) != [0] * (len(values) - 1) + [1]:
                raise ValueError("it is not a single 1 among 0s")
            values = [values.index(1)]
        encoded: list[Any] = []
        for column, value in zip(space.recorded.columns, values, strict=True):
            if isinstance(column, Continuous):
                encoded.append(column.scaled_with_rounding(_finite(value)))
            elif isinstance(value, str) != column.has_strings:
                raise ValueError(f"{column.name} is {value!r}")
            elif not (column.has_strings or _finite(value).is_integer()):
                raise ValueError(f"{column.name} is {value!r}, which is no id")
            else:
                encoded.append(column.values.index(value) if value in column.values else np.nan)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"Expected one action as act gives it ({error}). The actions are {space.describe()}."
        ) from None
    return None if np.isnan(encoded).any() else space.from_recorded(np.array(encoded, np.float32))


def _values(given: Any, count: int) -> list[Any]:
    values = np.asarray(given, object).ravel().tolist()
    if len(values) != count:
        raise ValueError(f"it has {len(values)} values, not {count}")
    return values


def _finite(value: Any) -> float:
    if not np.isfinite(number := float(value)):
        raise ValueError(f"it holds {number}")
    return number
