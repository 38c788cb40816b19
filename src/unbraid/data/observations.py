"""What observations look like to the user, and how they become rows of numbers."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from unbraid.data.angles import Angle, to_continuous
from unbraid.data.fields import Field, KeyPath, as_text, distinct, dotted, numbered
from unbraid.data.images import MAX_CHANNELS, ImageSpec
from unbraid.data.stores.array_store import BLOCK_BYTES, blocks_of, current_store
from unbraid.data.stores.memmap import is_mapped
from unbraid.errors import InputError, abridged, naming

MAX_INPUTS = 4096
MAX_IMAGES = 16
# float32 has seven digits. A map coordinate or a clock would spend most on what never changes.
FAR_FROM_ZERO = 1e3


class Part(Struct, frozen=True, omit_defaults=True):
    """An entry of a dict or tuple, or a table's column. A category becomes one-hot."""

    path: KeyPath
    shape: tuple[int, ...]
    categories: tuple[int | str, ...] = ()
    labels: tuple[str, ...] = ()
    offsets: tuple[float, ...] = ()  # Taken off each column before it is rounded to float32.
    image: ImageSpec | None = msgspec.field(default=None, name="picture")

    @classmethod
    def of(cls, field: Field) -> "Part":
        if field.image:
            with naming(field.name or "observations"):
                whole = field.shrunk_from
                picture = ImageSpec(whole) if whole else ImageSpec.of(field.values)
            return cls(field.path, picture.shape, image=picture)
        categories: tuple[int | str, ...] = field.strings
        if field.discrete and not field.strings:
            seen = [distinct(each) for each in (field.values, field.final) if each is not None]
            declared = [np.array(ids[: MAX_INPUTS + 1]) for ids in field.ids]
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
        return prod(self.image.frame if self.image else self.shape) * (len(self.categories) or 1)

    def column_names(self) -> list[str]:
        """One for each of its values."""
        return list(self.labels) or numbered(self.name, prod(self.shape))

    def features(self, given: Any) -> np.ndarray:
        """Shaped (..., width), where the dots are whatever axes `given` has before `shape`."""
        try:
            in_bytes = self.image and getattr(given, "dtype", None) == np.uint8
            values = np.asarray(given, object if self.categories else None if in_bytes else float)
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
        if self.image:
            frames = self.image.frames(values.reshape(-1, *self.shape))
            return frames.reshape(*leading, self.width).astype(np.float32)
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
    """An array of `shape` or, where there are `parts`, their values by name or in a flat row.

    Images are the last parts.
    """

    shape: tuple[int, ...]
    parts: tuple[Part, ...] = ()
    history: int = 1
    angles: tuple[Angle, ...] = ()  # Their columns are among one step's `numbers`.

    @classmethod
    def of(cls, fields: Sequence[Field], history: int) -> "ObservationSpace":
        parts = tuple(map(Part.of, sorted(fields, key=lambda field: field.image)))
        only = parts[0] if len(parts) == 1 else None
        shape = only.shape if only and only.shape else (sum(prod(part.shape) for part in parts),)
        plain = only is not None and not (
            only.path or only.categories or only.labels or only.offsets or only.image
        )
        space = cls(shape, () if plain else parts, history)
        if history * space.numbers > MAX_INPUTS:
            widest = max(space.number_parts, key=lambda part: part.width)
            raise InputError(
                f"a policy would have {history * space.numbers} inputs beside any images, and the "
                f"limit is {MAX_INPUTS}. The widest part is {widest.name}, of shape "
                f"{widest.shape}. Log fewer values, lower --history, or pass --column NAME=ignore. "
                "An image needs an axis for its height and one for its width."
            )
        channels = history * max((each.frame[2] for each in space.images), default=0)
        if len(space.images) > MAX_IMAGES or channels > MAX_CHANNELS:
            raise InputError(
                f"a policy would see {len(space.images)} images with up to {channels} channels, "
                f"and the limits are {MAX_IMAGES} and {MAX_CHANNELS}. Lower --history, or pass "
                "--column NAME=ignore."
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
    def images(self) -> tuple[ImageSpec, ...]:
        return tuple(part.image for part in self.parts if part.image)

    @property
    def number_parts(self) -> tuple[Part, ...]:
        return tuple(part for part in self.all_parts if not part.image)

    @property
    def numbers(self) -> int:
        """So many of `width` are not pixels."""
        return sum(part.width for part in self.number_parts)

    @property
    def all_parts(self) -> tuple[Part, ...]:
        """A plain array is one part without a name."""
        return self.parts or (Part((), self.shape),)

    def number_names(self) -> list[str]:
        """One for each of `numbers`."""
        return [
            name
            for part in self.number_parts
            for name in part.column_names()
            for _ in part.categories or [None]
        ]

    def unwrap_angles(self, numbers: np.ndarray) -> np.ndarray:
        """[row, history × width], with each step's angles in their continuous form."""
        if not self.angles:
            return numbers
        steps = to_continuous(
            self.angles, numbers.reshape(len(numbers), self.history, self.numbers)
        )
        return steps.reshape(len(numbers), self.history * steps.shape[2])

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """The columns of each of `number_parts`."""
        return np.split(rows, np.cumsum([part.width for part in self.number_parts], dtype=int), 1)[
            :-1
        ]

    def rows(self, fields: Sequence[Field], columns: Sequence[np.ndarray]) -> np.ndarray:
        """A log's numbers. `columns` are the fields' values, or their final ones."""
        own = [
            (f, v.reshape(len(v), -1)) for f, v in zip(fields, columns, strict=True) if not f.image
        ]
        if len(own) == 1 and _is_ready(own[0][1], np.float32) and not own[0][0].discrete:
            return own[0][1]

        def encoded(part: Part, field: Field, table: np.ndarray) -> np.ndarray:
            if part.categories:
                ids = np.arange(len(part.categories)) if field.strings else part.categories
                return (table[..., None] == ids).reshape(len(table), -1)
            return table - part.offsets if part.offsets else table

        parts = list(zip(self.number_parts, own, strict=True))
        rows = current_store().empty((len(columns[0]), self.numbers), np.float32)
        # In blocks that fit the cache: a table's columns are written across the rows.
        size = min(BLOCK_BYTES // 8 // max(self.numbers, 1), 4096)
        for start in range(0, len(rows) if own else 0, size):
            block = slice(start, start + size)
            tables = [encoded(part, field, table[block]) for part, (field, table) in parts]
            np.concatenate(tables, 1, rows[block], casting="unsafe")
        return rows

    def frames(self, fields: Sequence[Field]) -> np.ndarray:
        """A log's images, as a row of bytes for each step."""
        own = list(zip(self.images, (field for field in fields if field.image), strict=True))
        steps, pixels, first = len(fields[0].values), self.width - self.numbers, 0
        if len(own) == 1 and _is_ready(own[0][1].values, np.uint8):
            picture, field = own[0]
            if field.table.shape[1] == pixels and not picture.channels_first:
                return field.table
        frames = current_store().empty((steps, pixels), np.uint8)
        for picture, field in own:
            columns = slice(first, first := first + prod(picture.frame))
            for block in blocks_of(field.values):
                images = field.values[block]
                images = images if field.shrunk_from else picture.frames(images)
                frames[block, columns] = images.reshape(len(images), -1)
        return frames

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
            categories = f" ({abridged(part.categories, limit=6)})" if part.categories else ""
            return f"{part.name}{shape}{categories}{' (image)' * bool(part.image)}"

        step = abridged([described(part) for part in self.parts]) or f"shape {self.shape}"
        return step if self.history == 1 else f"{step}; the last {self.history} steps"


def _is_ready(values: np.ndarray, dtype: type) -> bool:
    """A mapped array is ours, so it needs no copy."""
    return is_mapped(values) and values.dtype == dtype and values.flags.c_contiguous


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
