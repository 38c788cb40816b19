"""What observations and actions look like to the user, and their form inside."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from unbraid.errors import InputError

ActionKind = Literal["continuous", "discrete", "multi-discrete", "hybrid"]


class ObservationSpace(Struct, frozen=True):
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def names(self) -> list[str]:
        return [f"observation {index}" for index in range(self.size)]

    def encode(self, observation: ArrayLike) -> tuple[np.ndarray, bool]:
        """Rows of `size` numbers, and whether `observation` was a batch."""
        try:
            values = np.asarray(observation, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"An observation must be an array of numbers: {error}") from None
        batched = values.shape != self.shape
        if batched and (values.ndim == 0 or values.shape[1:] != self.shape):
            raise InputError(
                f"Expected an observation of shape {self.shape}, or a batch of them, "
                f"but got shape {values.shape}."
            )
        if not np.isfinite(values).all():
            raise InputError("The observation holds NaN or an infinite value.")
        return values.reshape(-1, self.size), batched

    def describe(self) -> str:
        return f"shape {self.shape}"


class Choice(Struct, frozen=True, tag="choice", tag_field="kind"):
    """An action column that takes one of `values`. Inside, it is the value's position."""

    name: str
    values: tuple[int, ...]


class Range(Struct, frozen=True, tag="range", tag_field="kind"):
    """An action column from `low` to `high`. Inside, it is `(value - centre) / scale`."""

    name: str
    low: float
    high: float
    centre: float
    scale: float

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "Range":
        low, high = float(values.min()), float(values.max())
        if low == high:
            return cls(name, low, high, low, 1.0)
        return cls(name, low, high, float(values.mean(dtype=float)), float(values.std(dtype=float)))

    def scaled(self, values: ArrayLike) -> np.ndarray:
        return ((np.asarray(values, float) - self.centre) / self.scale).astype(np.float32)


class ActionSpace(Struct, frozen=True):
    """An action is an array of `shape`; flattened, each of its entries is one of `columns`."""

    shape: tuple[int, ...]
    columns: tuple[Choice | Range, ...]

    @classmethod
    def of(cls, actions: np.ndarray, discrete: bool) -> "ActionSpace":
        table = actions.reshape(len(actions), -1)
        names = [f"action {index}" for index in range(table.shape[1])]
        if table.shape[1] == 1:
            names = ["action"]
        columns = tuple(
            Choice(name, tuple(int(value) for value in np.unique(values)))
            if discrete
            else Range.of(name, values)
            for name, values in zip(names, table.T, strict=True)
        )
        if len(columns) == 1:
            # As Gymnasium has them: a lone id is a scalar, a lone real number a vector.
            return cls(() if discrete else (1,), columns)
        return cls(actions.shape[1:], columns)

    @property
    def choices(self) -> dict[int, Choice]:
        return {at: column for at, column in enumerate(self.columns) if isinstance(column, Choice)}

    @property
    def ranges(self) -> dict[int, Range]:
        return {at: column for at, column in enumerate(self.columns) if isinstance(column, Range)}

    @property
    def kind(self) -> ActionKind:
        if self.ranges:
            return "hybrid" if self.choices else "continuous"
        return "discrete" if len(self.columns) == 1 else "multi-discrete"

    @property
    def output_sizes(self) -> list[int]:
        """How a network's outputs divide: means, log deviations, then each choice's logits."""
        ranges = len(self.ranges)
        return [ranges, ranges, *(len(choice.values) for choice in self.choices.values())]

    def encode(self, actions: np.ndarray) -> np.ndarray:
        table = actions.reshape(len(actions), len(self.columns))
        encoded = np.empty(table.shape, np.float32)
        for at, column in self.ranges.items():
            encoded[:, at] = column.scaled(table[:, at])
        for at, choice in self.choices.items():
            encoded[:, at] = np.searchsorted(choice.values, table[:, at])
        return encoded

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Actions in the user's ids and units, never outside the recorded range."""
        table = np.empty(encoded.shape, np.float32 if self.ranges else np.int64)
        for at, column in self.ranges.items():
            values = encoded[:, at].astype(float) * column.scale + column.centre
            table[:, at] = values.clip(column.low, column.high)
        for at, choice in self.choices.items():
            table[:, at] = np.take(choice.values, encoded[:, at].astype(int))
        return table.reshape(len(table), *self.shape)

    def as_vectors(self, encoded: np.ndarray) -> np.ndarray:
        """Encoded actions between which distance means something: ranges, then one-hot choices."""
        one_hots = [
            encoded[:, [at]] == np.arange(len(choice.values)) for at, choice in self.choices.items()
        ]
        return np.hstack([encoded[:, list(self.ranges)], *one_hots], dtype=np.float32)

    def describe(self) -> str:
        parts = [
            f"ids {abridged(column.values)}"
            if isinstance(column, Choice)
            else f"{column.low:.3g} to {column.high:.3g}"
            for column in self.columns
        ]
        return f"{self.kind}, shape {self.shape}: {abridged(parts, '; ')}"


def abridged(items: Sequence[object], separator: str = ", ", most: int = 12) -> str:
    shown = separator.join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
