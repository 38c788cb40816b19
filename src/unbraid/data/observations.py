"""What observations look like to the user, and how they become rows of numbers."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.fields import Field, KeyPath, as_text, dotted, numbered
from unbraid.errors import InputError, abridged

MOST_INPUTS = 4096
# float32 has seven digits. A map coordinate or a clock would spend most on what never changes.
FAR_FROM_ZERO = 1e3


class Part(Struct, frozen=True, omit_defaults=True):
    """An entry of a dict or tuple, or a table's column. A category becomes one-hot."""

    path: KeyPath
    shape: tuple[int, ...]
    categories: tuple[int | str, ...] = ()
    labels: tuple[str, ...] = ()
    offsets: tuple[float, ...] = ()  # Taken off each column before it is rounded to float32.

    @classmethod
    def of(cls, field: Field) -> "Part":
        categories: tuple[int | str, ...] = field.words
        if field.discrete and not field.words:
            seen = [np.unique(each) for each in (field.values, field.final) if each is not None]
            declared = [np.array(ids[: MOST_INPUTS + 1]) for ids in field.ids]
            found = np.unique(np.concatenate([*seen, *declared]))
            if (found != np.round(found)).any():
                raise InputError(
                    f"{field.name or 'observations'} cannot be a category: it has fractions."
                )
            categories = tuple(int(value) for value in found)
        offsets = () if categories else _offsets(field.table)
        return cls(field.path, field.shape, categories, field.labels, offsets)

    @property
    def name(self) -> str:
        return dotted(self.path) or "observation"

    @property
    def width(self) -> int:
        return prod(self.shape) * (len(self.categories) or 1)

    def column_names(self) -> list[str]:
        """One for each of its values."""
        return list(self.labels) or numbered(self.name, prod(self.shape))

    def features(self, given: Any) -> np.ndarray:
        """Shaped (..., width), where the dots are whatever axes `given` has before `shape`."""
        try:
            values = np.asarray(given, object if self.categories else float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The observation's {self.name} must be numbers: {error}") from None
        if self.shape == (1,) and values.ndim < 2 and values.shape != (1,):
            values = values[..., None]
        leading = values.shape[: values.ndim - len(self.shape)]
        if values.shape != (*leading, *self.shape):
            raise InputError(
                f"Expected {self.name} of shape {self.shape}, or a batch of such observations, "
                f"but got shape {values.shape}."
            )
        if self.categories:
            values = self._positions(values)[:, None] == np.arange(len(self.categories))
        elif not np.isfinite(values).all():
            raise InputError(f"The {self.name} holds NaN or an infinite value.")
        return (values.reshape(*leading, self.width) - np.array(self.offsets or 0)).astype(
            np.float32
        )

    def _positions(self, values: np.ndarray) -> np.ndarray:
        known = {str(category): at for at, category in enumerate(self.categories)}
        texts = as_text(["" if each is None else each for each in values.flat])
        if unknown := [text for text in texts if text not in known]:
            raise InputError(
                f"The observation's {self.name} is {unknown[0]!r}, which the logs never had. "
                f"They had: {abridged(self.categories)}."
            )
        return np.array([known[text] for text in texts], int)


class ObservationSpace(Struct, frozen=True, omit_defaults=True):
    """An array of `shape` or, where there are `parts`, their values by name or in a flat row."""

    shape: tuple[int, ...]
    parts: tuple[Part, ...] = ()
    history: int = 1

    @classmethod
    def of(cls, fields: Sequence[Field], history: int) -> "ObservationSpace":
        parts = tuple(map(Part.of, fields))
        only = parts[0] if len(parts) == 1 else None
        shape = only.shape if only and only.shape else (sum(prod(part.shape) for part in parts),)
        plain = only is not None and not (
            only.path or only.categories or only.labels or only.offsets
        )
        space = cls(shape, () if plain else parts, history)
        if space.size > MOST_INPUTS:
            widest = max(parts, key=lambda part: part.width)
            raise InputError(
                f"a policy would have {space.size} inputs, and the limit is {MOST_INPUTS}. The "
                f"widest part is {widest.name}, of shape {widest.shape}. Images are not "
                "supported. Log fewer values, lower --history, or pass --column NAME=ignore."
            )
        return space

    @property
    def width(self) -> int:
        """The numbers that one step's observation becomes."""
        return sum(part.width for part in self.parts) or prod(self.shape)

    @property
    def size(self) -> int:
        """The inputs of a policy."""
        return self.history * self.width

    @property
    def all_parts(self) -> tuple[Part, ...]:
        """A plain array is one part without a name."""
        return self.parts or (Part((), self.shape),)

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """Each part's columns of rows that are `width` wide."""
        return np.split(rows, np.cumsum([part.width for part in self.all_parts])[:-1], axis=1)

    def rows(self, fields: Sequence[Field], columns: Sequence[np.ndarray]) -> np.ndarray:
        """A log's observations. `columns` are the fields' values, or their final ones."""
        tables = []
        for at, (field, values) in enumerate(zip(fields, columns, strict=True)):
            table = values.reshape(len(values), -1)
            if self.parts and (categories := self.parts[at].categories):
                ids = np.arange(len(categories)) if field.words else categories
                table = (table[..., None] == ids).reshape(len(table), -1)
            elif self.parts and (offsets := self.parts[at].offsets):
                table = table - offsets
            tables.append(table)
        rows = np.empty((len(tables[0]), self.width), np.float32)
        # In blocks that fit the cache: a table's columns are written across the rows.
        for start in range(0, len(rows), 4096):
            block = slice(start, start + 4096)
            np.concatenate([table[block] for table in tables], 1, rows[block], casting="unsafe")
        return rows

    def features(self, observation: Any) -> np.ndarray:
        """Shaped (..., width), from one observation or from an array of them."""
        if not self.parts:
            if isinstance(observation, Mapping):
                raise InputError(f"Expected an observation of shape {self.shape}, not a dict.")
            return Part((), self.shape).features(observation)
        if isinstance(observation, list) and observation and self._is_keyed(observation[0]):
            return np.stack([self.features(each) for each in observation])
        if self._is_keyed(observation):
            values = [self._look_up(observation, part.path) for part in self.parts]
        else:
            values = self._split(observation)
        features = [part.features(each) for part, each in zip(self.parts, values, strict=True)]
        # A lone number may come in an array of one.
        alone = min((each.shape[:-1] for each in features), key=len)
        features = [
            each[..., 0, :] if each.shape[:-1] == (*alone, 1) else each for each in features
        ]
        if len({each.shape[:-1] for each in features}) > 1:
            shapes = [f"{p.name} {np.shape(v)}" for p, v in zip(self.parts, values, strict=True)]
            raise InputError(f"The observation's parts do not fit together: {abridged(shapes)}.")
        return np.concatenate(features, axis=-1)

    def _is_keyed(self, observation: Any) -> bool:
        path = self.parts[0].path
        by_position = isinstance(observation, tuple) and bool(path) and isinstance(path[0], int)
        return by_position or (hasattr(observation, "keys") and bool(path))

    def _look_up(self, observation: Any, path: KeyPath) -> Any:
        # A log's `state.x` and `state.y` may be given as the state alone.
        one_root = len(path) > 1 and all(part.path[0] == path[0] for part in self.parts)
        for keys in (path, (dotted(path),), *([path[1:]] if one_root else [])):
            try:
                value = observation
                for key in keys:
                    value = _entry(value, key)
                return value
            except (LookupError, TypeError, AttributeError):
                continue
        raise InputError(f"The observation has no {dotted(path)!r}. It needs {self.describe()}.")

    def _split(self, observation: Any) -> list[Any]:
        first = self.parts[0]
        if len(self.parts) == 1 and (first.shape or np.shape(observation)[-1:] != (1,)):
            return [observation]
        mixed = any(part.categories for part in self.parts) or isinstance(observation, list | tuple)
        values = np.asarray(observation, object if mixed else None)
        if values.shape[-1:] != self.shape:
            raise InputError(
                f"Expected an observation as a dict, or as {self.shape[0]} values in this order: "
                f"{self.describe()}. Got shape {values.shape}."
            )
        pieces = np.split(values, np.cumsum([prod(part.shape) for part in self.parts])[:-1], -1)
        return [
            piece.reshape((*values.shape[:-1], *part.shape))
            for part, piece in zip(self.parts, pieces, strict=True)
        ]

    def describe(self) -> str:
        def described(part: Part) -> str:
            shape = f" {list(part.shape)}" if part.shape else ""
            categories = f" ({abridged(part.categories, most=6)})" if part.categories else ""
            return f"{part.name}{shape}{categories}"

        step = abridged([described(part) for part in self.parts]) or f"shape {self.shape}"
        return step if self.history == 1 else f"{step}; the last {self.history} steps"


def _offsets(table: np.ndarray) -> tuple[float, ...]:
    if np.can_cast(table.dtype, np.float32):
        return ()
    low, high = table.min(0).astype(float), table.max(0).astype(float)
    far = (low < high) & (np.abs(low) > FAR_FROM_ZERO * (high - low))
    return tuple(np.where(far, low, 0).tolist()) if far.any() else ()


def _entry(holder: Any, key: str | int) -> Any:
    """A header's letter case and stray spaces do not matter in a log, so neither do they here."""
    if isinstance(key, int) or key in holder.keys():  # noqa: SIM118
        return holder[key]
    spellings = {str(each).strip().casefold(): each for each in holder.keys()}  # noqa: SIM118
    return holder[spellings[key.casefold()]]
