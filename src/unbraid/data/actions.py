"""What actions look like to the user, and their form inside."""

from functools import reduce
from math import prod
from operator import getitem
from types import ModuleType
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs
from numpy.typing import ArrayLike

from unbraid.data.angles import Angle, from_continuous, full_circles, to_continuous
from unbraid.data.fields import KeyPath
from unbraid.errors import InputError, abridged

ActionKind = Literal["continuous", "discrete", "multi-discrete", "hybrid"]


class Discrete(Struct, frozen=True, tag="choice", tag_field="kind", omit_defaults=True):
    """An action column that takes one of `values`. Inside, it is the value's position."""

    name: str
    values: tuple[int | str, ...]  # Those that were recorded, sorted.
    offered: tuple[int | str, ...] = ()  # Those that a mask has flags for, where the log says.

    @property
    def has_strings(self) -> bool:
        return isinstance(self.values[0], str)


class Continuous(Struct, frozen=True, tag="range", tag_field="kind"):
    """An action column from `low` to `high`. Inside, it is `(value - centre) / scale`."""

    name: str
    low: float
    high: float
    centre: float
    scale: float

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "Continuous":
        low, high = float(values.min()), float(values.max())
        if low == high:
            return cls(name, low, high, low, 1.0)
        mean, blocks = values.mean(dtype=float), np.array_split(values, 1 + len(values) // 2**20)
        squares = sum(np.square(np.subtract(block, mean, dtype=float)).sum() for block in blocks)
        return cls(
            name, low, high, float(mean), float(np.sqrt(squares / len(values))) or high - low
        )

    def scaled(self, values: ArrayLike) -> np.ndarray:
        return ((np.asarray(values, float) - self.centre) / self.scale).astype(np.float32)

    def scaled_with_rounding(self, values: ArrayLike) -> np.ndarray:
        """A value within float32's rounding of a bound is at it."""
        own, rounding = np.asarray(values, float), 2e-7 * max(-self.low, self.high)
        for bound in (self.low, self.high):
            own = np.where(np.abs(own - bound) <= rounding, bound, own)
        return self.scaled(own)

    def unscaled(self, encoded: np.ndarray) -> np.ndarray:
        """What was at a bound is exactly there again."""
        low, high = self.scaled([self.low, self.high])
        values = encoded.astype(float) * self.scale + self.centre
        return np.where(encoded <= low, self.low, np.where(encoded >= high, self.high, values))


class Entry(Struct, frozen=True):
    """Where the next columns go in an action that is a dict or a tuple."""

    path: KeyPath
    shape: tuple[int, ...]


class ActionSpace(Struct, frozen=True, omit_defaults=True):
    """An action is an array of `shape`, or a nest of `entries`. Flattened, it is `columns`.

    The columns hold any `angles` in their continuous form. `recorded` has them as the user does.
    """

    shape: tuple[int, ...]
    columns: tuple[Discrete | Continuous, ...]
    entries: tuple[Entry, ...] = ()
    one_hot: bool = False  # The only column is given and answered as a 1 among 0s.
    masked: bool = False  # The logs said which actions were legal.
    angles: tuple[Angle, ...] = ()

    @property
    def recorded(self) -> "ActionSpace":
        """The space in which an angle is one range, a turn long, and is encoded as itself."""
        if not self.angles:
            return self
        columns = list(self.columns[: len(self.columns) - len(full_circles(self.angles))])
        for angle in self.angles:
            columns[angle.column] = Continuous(
                angle.name, angle.low, angle.low + angle.turn, 0.0, 1.0
            )
        return structs.replace(self, columns=tuple(columns), angles=())

    def to_recorded(self, encoded: np.ndarray) -> np.ndarray:
        """The same actions, as `recorded` encodes them."""
        if not self.angles:
            return encoded
        values = encoded.astype(float)
        for at, column in self._angle_ranges().items():
            values[..., at] = column.unscaled(encoded[..., at])
        return from_continuous(self.angles, values)

    def from_recorded(self, encoded: np.ndarray) -> np.ndarray:
        """The inverse of `to_recorded`."""
        if not self.angles:
            return encoded
        values = to_continuous(self.angles, encoded.astype(float))
        for at, column in self._angle_ranges().items():
            values[..., at] = column.scaled_with_rounding(values[..., at])
        return values.astype(np.float32)

    def _angle_ranges(self) -> dict[int, Continuous]:
        ranges, width = self.continuous, len(self.columns)
        cosines = range(width - len(full_circles(self.angles)), width)
        return {at: ranges[at] for at in (*(angle.column for angle in self.angles), *cosines)}

    @property
    def discrete(self) -> dict[int, Discrete]:
        return {
            at: column for at, column in enumerate(self.columns) if isinstance(column, Discrete)
        }

    @property
    def continuous(self) -> dict[int, Continuous]:
        return {
            at: column for at, column in enumerate(self.columns) if isinstance(column, Continuous)
        }

    @property
    def kind(self) -> ActionKind:
        if self.continuous:
            return "hybrid" if self.discrete else "continuous"
        return "discrete" if len(self.columns) == 1 else "multi-discrete"

    @property
    def output_sizes(self) -> list[int]:
        """How a network's outputs divide: means, log deviations, then each choice's logits."""
        ranges = len(self.continuous)
        return [ranges, ranges, *(len(choice.values) for choice in self.discrete.values())]

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most of each range, encoded."""
        low, high = np.stack(
            [each.scaled([each.low, each.high]) for each in self.continuous.values()], 1
        )
        return low, high

    def to_unit(self, encoded: np.ndarray) -> np.ndarray:
        """Continuous actions, with the recorded range as ±1."""
        low, high = self.bounds
        return (2 * encoded - low - high) / np.where(low < high, high - low, 1)

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        return (low + high + unit * (high - low)) / 2

    def encode(self, given: Any, batch: tuple[int, ...]) -> np.ndarray:
        """Continuous actions as `decode` gives them."""
        try:
            parts = [
                _amounts(reduce(getitem, entry.path, given), batch, entry.shape)
                for entry in self.entries or (Entry((), self.shape),)
            ]
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"Expected an action for each observation, as act gives them ({error})."
            ) from None
        values = np.concatenate(parts, axis=-1)
        for at, column in self.recorded.continuous.items():
            values[..., at] = column.scaled_with_rounding(values[..., at])
        return self.from_recorded(values.astype(np.float32))

    def decode(self, encoded: np.ndarray) -> Any:
        """One encoded action or a batch, in the user's ids and units, within the recorded range."""
        if self.angles:
            return self.recorded.decode(self.to_recorded(encoded))
        if self.one_hot:
            ids = _decoded(self.columns, encoded, (1,))
            return (ids == np.arange(self.shape[0])).astype(np.int64)
        if not self.entries:
            return _decoded(self.columns, encoded, self.shape)
        nest: dict[Any, Any] = {}
        start = 0
        for entry in self.entries:
            own, holder = slice(start, start + prod(entry.shape)), nest
            for key in entry.path[:-1]:
                holder = holder.setdefault(key, {})
            holder[entry.path[-1]] = _decoded(self.columns[own], encoded[..., own], entry.shape)
            start = own.stop
        return _with_tuples(nest)

    def as_vectors(self, encoded: Any, xp: ModuleType = np) -> Any:
        """Encoded actions between which distance means something: ranges, then one-hot choices."""
        one_hots = [
            encoded[:, at, None] == np.arange(len(choice.values))
            for at, choice in self.discrete.items()
        ]
        return xp.hstack(
            [encoded[:, np.array(list(self.continuous), int)], *one_hots], dtype=np.float32
        )

    def describe(self) -> str:
        if self.angles:
            return self.recorded.describe()

        def described(column: Discrete | Continuous) -> str:
            name = f"{column.name} " if len(self.columns) > 1 else ""
            if isinstance(column, Discrete):
                return f"{name}{{{abridged(column.values)}}}"
            return f"{name}from {column.low:.3g} to {column.high:.3g}"

        return f"{self.kind}: {abridged([described(each) for each in self.columns], '; ', 8)}"


def _amounts(given: Any, batch: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(given, float)
    if values.shape != (*batch, *shape) and (values.shape, prod(shape)) != (batch, 1):
        raise ValueError(f"shape {values.shape} is not {(*batch, *shape)}")
    return values.reshape(*batch, prod(shape))


def _decoded(
    columns: tuple[Discrete | Continuous, ...], encoded: np.ndarray, shape: tuple[int, ...]
) -> Any:
    choices = [column for column in columns if isinstance(column, Discrete)]
    numeric = np.int64 if len(choices) == len(columns) else np.float32
    table = np.empty(
        encoded.shape, object if any(each.has_strings for each in choices) else numeric
    )
    for at, column in enumerate(columns):
        if isinstance(column, Discrete):
            table[..., at] = np.array(column.values, object)[encoded[..., at].astype(int)]
        else:
            values = encoded[..., at].astype(float) * column.scale + column.centre
            table[..., at] = np.clip(values, column.low, column.high).tolist()
    return table.reshape((*encoded.shape[:-1], *shape))[()]


def _with_tuples(nest: Any) -> Any:
    if not isinstance(nest, dict):
        return nest
    entries = {key: _with_tuples(value) for key, value in nest.items()}
    return tuple(entries.values()) if list(entries) == list(range(len(entries))) else entries


def encode_single_action(space: ActionSpace, given: Any) -> np.ndarray | None:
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
