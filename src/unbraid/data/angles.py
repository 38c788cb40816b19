"""Angle columns, and their continuous form, which does not jump where the angle wraps."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from unbraid.errors import abridged

# Within this fraction of a turn from the wrap, +π and -π differ only by rounding.
ROUNDING = 2e-6


class Angle(Struct, frozen=True, omit_defaults=True):
    """A column recorded from `low` to `low + turn`, where both ends are the same direction.

    An angle that stays within an arc is unwrapped to within half a turn of its `centre`. One that
    covers the circle has no centre. It is replaced by its sine, and its cosine is appended.
    """

    name: str
    column: int
    low: float
    turn: float
    centre: float | None = None

    @property
    def wrap(self) -> float:
        """The unwrapped value at which the angle wraps: half a turn, or 0."""
        return abs(self.low)

    def unwrapped(self, values: np.ndarray) -> np.ndarray:
        assert self.centre is not None
        values = _wrap_into(values, self.centre - self.turn / 2, self.turn)
        return np.where(np.abs(values - self.wrap) < ROUNDING * self.turn, self.wrap, values)

    def describe(self) -> str:
        if self.turn == 360:
            return f"{self.name} ({'±180' if self.low else '0 to 360'} degrees)"
        return f"{self.name} ({'±π' if self.low else '0 to 2π'})"


def full_circles(angles: Sequence[Angle]) -> list[Angle]:
    """Returns the angles that append a cosine, in the order of those columns."""
    return [angle for angle in angles if angle.centre is None]


def continuous_values(angle: Angle, values: np.ndarray) -> list[np.ndarray]:
    """Returns the column that replaces the angle, followed by its cosine if it has one."""
    values = values.astype(float)
    if angle.centre is not None:
        return [angle.unwrapped(values)]
    radians = values * (2 * np.pi / angle.turn)
    return [np.sin(radians), np.cos(radians)]


def to_continuous(angles: Sequence[Angle], rows: np.ndarray) -> np.ndarray:
    if not angles:
        return rows
    width = rows.shape[-1]
    result = np.empty((*rows.shape[:-1], width + len(full_circles(angles))), rows.dtype)
    result[..., :width] = rows
    for angle in angles:
        result[..., angle.column], *cosines = continuous_values(angle, rows[..., angle.column])
        for cosine in cosines:
            result[..., width] = cosine
            width += 1
    return result


def from_continuous(angles: Sequence[Angle], rows: np.ndarray) -> np.ndarray:
    """The inverse of `to_continuous`. A sine and cosine need not lie on the unit circle."""
    circles = full_circles(angles)
    width = rows.shape[-1] - len(circles)
    result = rows[..., :width].astype(float)
    for cosine, angle in enumerate(circles, width):
        radians = np.arctan2(result[..., angle.column], rows[..., cosine])
        result[..., angle.column] = radians * (angle.turn / (2 * np.pi))
    for angle in angles:
        result[..., angle.column] = _wrap_into(result[..., angle.column], angle.low, angle.turn)
    return result


def angle_notes(angles: Sequence[Angle]) -> list[str]:
    if not angles:
        return []
    return [
        f"Taken as {'an angle that wraps' if len(angles) == 1 else 'angles that wrap'}: "
        f"{abridged([angle.describe() for angle in angles])}. Override with --no-angles."
    ]


def _wrap_into(values: np.ndarray, low: float, turn: float) -> np.ndarray:
    return values - turn * np.floor((values - low) / turn)
