"""The named parts of observations and of actions, as a reader finds them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any
from urllib.parse import unquote

import numpy as np

from unbraid.data.stores.array_store import blocks_of, current_store
from unbraid.errors import InputError

# Keys of nested dicts and positions in tuples. Empty for a lone array.
KeyPath = tuple[str | int, ...]
MAX_DEPTH = 32
MAX_PARTS = 10_000


@dataclass(frozen=True, eq=False)
class Field:
    path: KeyPath
    values: np.ndarray  # Numbers, with a row per step. Positions in `words`, if there are any.
    words: tuple[str, ...] = ()  # Sorted.
    discrete: bool | None = None  # None where nothing declares it.
    ids: tuple[range | tuple[int | str, ...], ...] = ()  # Each column's declared ids.
    labels: tuple[str, ...] = ()  # Each column's own name.
    final: np.ndarray | None = None  # What followed each episode's last action.
    image: bool = False
    shrunk_from: tuple[int, ...] = ()  # The shape of a video's images, which are frames already.

    @classmethod
    def of(cls, path: KeyPath, given: Any, role: str) -> "Field":
        name = dotted(path) or role
        values = require_rows(name, given)
        if values.dtype.kind in "SU" or (
            values.dtype == object and all(isinstance(each, str | bytes) for each in values.flat)
        ):
            words, positions = np.unique(values, return_inverse=True)
            return cls(path, positions.reshape(values.shape), tuple(as_text(words)), True)
        return cls(path, require_numbers(name, values))

    @property
    def name(self) -> str:
        return dotted(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    @property
    def table(self) -> np.ndarray:
        return self.values.reshape(len(self.values), prod(self.shape))

    def column_names(self, role: str) -> list[str]:
        return list(self.labels) or numbered(self.name or role, prod(self.shape))

    def at(self, rows: np.ndarray | slice) -> "Field":
        values = (
            self.values[rows]
            if isinstance(rows, slice)
            else current_store().take(self.values, rows)
        )
        return replace(self, values=values)


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def matching_key(name: str) -> str:
    """`select` has to escape the slashes in a name."""
    return unquote(name).casefold()


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name} {index}" for index in range(count)]


def leaves(tree: Any) -> Iterator[tuple[KeyPath, Any]]:
    """The arrays of nested dicts. Keys are sorted, so that the order never rests on a writer's."""
    waiting: list[tuple[KeyPath, Any]] = [((), tree)]
    for _ in range(MAX_PARTS):
        if not waiting:
            return
        path, branch = waiting.pop()
        require_shallow(path)
        if isinstance(branch, Mapping):
            waiting += [((*path, key), branch[key]) for key in sorted(branch, reverse=True)]
        else:
            yield path, branch
    raise InputError(f"it nests more than {MAX_PARTS:,} arrays and groups, which is the limit.")


def require_shallow(path: KeyPath) -> None:
    if len(path) > MAX_DEPTH:
        raise InputError(
            f"{dotted(path[:4])}… is nested more than {MAX_DEPTH} deep, which is the limit."
        )


def unflatten(found: Iterable[tuple[KeyPath, Any]]) -> Any:
    """The reverse of `leaves`."""
    tree: dict[Any, Any] = {}
    for path, values in found:
        if not path:
            return values
        holder = tree
        for key in path[:-1]:
            holder = holder.setdefault(key, {})
        holder[path[-1]] = values
    return tree


def require_rows(name: str, given: Any) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"the rows of {name} differ in shape. Give one row per step.") from None
    if values.ndim == 0 or values.size == 0:
        raise InputError(f"{name} is empty (shape {values.shape}). It needs a row per step.")
    return values


def require_numbers(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but its type is {values.dtype}.")
    return values


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or all(
        (values[block] == np.round(values[block])).all() for block in blocks_of(values)
    )


def distinct(values: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate([np.unique(values[block]) for block in blocks_of(values)]))


def first_not_flag(values: np.ndarray) -> tuple[int, ...]:
    """The place of the first value that is neither 0 nor 1, if there is any."""
    for block in () if values.dtype == bool else blocks_of(values):
        if (odd := (values[block] != 0) & (values[block] != 1)).any():
            row, *rest = map(int, np.unravel_index(odd.argmax(), odd.shape))
            return (block.start + row, *rest)
    return ()


def stack_columns(tables: Sequence[np.ndarray]) -> np.ndarray:
    return current_store().from_blocks(
        len(tables[0]), lambda at: np.hstack([each[at] for each in tables])
    )


def as_text(values: Any) -> list[str]:
    """Whole floats lose their `.0`, so that an id reads the same whatever its type."""

    def text(value: object) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    return [text(value) for value in np.asarray(values, object).tolist()]


def concatenate_fields(fields: Sequence[Field]) -> Field:
    """The same field of several logs. Their words are pooled."""
    words = sorted({word for field in fields for word in field.strings})
    shape = (-1, *fields[0].shape)
    values = [
        current_store().take(np.searchsorted(words, field.strings), field.values)
        if words
        else field.values
        for field in fields
    ]
    finals = [field.final.reshape(shape) for field in fields if field.final is not None]
    return replace(
        fields[0],
        values=current_store().concatenate([each.reshape(shape) for each in values]),
        strings=tuple(words),
        discrete=next((field.discrete for field in fields if field.discrete is not None), None),
        ids=fields[0].ids if len({field.ids for field in fields}) == 1 else (),
        final=current_store().concatenate(finals)
        if len(finals) == len(fields) and not words
        else None,
    )
