"""Columns that are angles, and their continuous form, which has no jump where they wrap."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from unbraid.errors import abridged

# Of a turn. Nearer to the wrap than this, +π and -π differ only by how they were rounded.
ROUNDING = 2e-6


class Angle(Struct, frozen=True, omit_defaults=True):
    """A column that is recorded from `low` to `low + turn`, where both ends are one direction.

    One that keeps to an arc is unwrapped to within half a turn of the arc's `centre`. One that
    goes all round has no centre. It becomes its sine, and its cosine is appended to the row.
    """

    name: str
    column: int
    low: float
    turn: float
    centre: float | None = None

    @property
    def wrap(self) -> float:
        """Where it wraps, as an unwrapped value: half a turn, or 0."""
        return abs(self.low)

    def unwrapped(self, values: np.ndarray) -> np.ndarray:
        assert self.centre is not None
        values = _within(values, self.centre - self.turn / 2, self.turn)
        return np.where(np.abs(values - self.wrap) < ROUNDING * self.turn, self.wrap, values)

    def describe(self) -> str:
        if self.turn == 360:
            return f"{self.name} ({'±180' if self.low else '0 to 360'} degrees)"
        return f"{self.name} ({'±π' if self.low else '0 to 2π'})"


def full_circles(angles: Sequence[Angle]) -> list[Angle]:
    """Those that add a cosine, in the order of the added columns."""
    return [angle for angle in angles if angle.centre is None]


def continuous_values(angle: Angle, values: np.ndarray) -> list[np.ndarray]:
    """What takes the angle's place, and then any column that it adds."""
    values = values.astype(float)
    if angle.centre is not None:
        return [angle.unwrapped(values)]
    radians = values * (2 * np.pi / angle.turn)
    return [np.sin(radians), np.cos(radians)]


def to_continuous(angles: Sequence[Angle], rows: np.ndarray) -> np.ndarray:
    """[..., column], from rows as they are recorded."""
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
    for at, angle in enumerate(circles, width):
        radians = np.arctan2(result[..., angle.column], rows[..., at])
        result[..., angle.column] = radians * (angle.turn / (2 * np.pi))
    for angle in angles:
        result[..., angle.column] = _within(result[..., angle.column], angle.low, angle.turn)
    return result


def angle_notes(angles: Sequence[Angle]) -> list[str]:
    if not angles:
        return []
    return [
        f"Taken as {'an angle that wraps' if len(angles) == 1 else 'angles that wrap'}: "
        f"{abridged([angle.describe() for angle in angles])}. Override with --no-angles."
    ]


def _within(values: np.ndarray, low: float, turn: float) -> np.ndarray:
    return values - turn * np.floor((values - low) / turn)
