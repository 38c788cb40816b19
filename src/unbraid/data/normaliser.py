"""Standardises observations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unbraid.data.angles import Angle, to_continuous
from unbraid.data.observations import ObservationSpace

# Clipping stops a rare flag, or a state far from the data, from dominating the first layer.
LIMIT = 10.0


@dataclass(frozen=True, eq=False)
class Normaliser:
    """`clip((x - mean) * gain, ±LIMIT)`. A column that never varied has gain 0."""

    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, *, angles: Sequence[Angle] = ()) -> "Normaliser":
        """Fits the mean and gain to `rows`, after putting any angles in continuous form."""
        recorded = np.array_split(rows, 1 + rows.size // 2**22)

        def blocks() -> Iterator[np.ndarray]:
            return (to_continuous(angles, block) for block in recorded)

        summaries = [(block.sum(0, dtype=float), block.min(0), block.max(0)) for block in blocks()]
        sums, lows, highs = zip(*summaries, strict=True)
        mean = np.sum(sums, 0) / len(rows)
        std = np.sqrt(sum(((block - mean) ** 2).sum(0) for block in blocks()) / len(rows))
        varies = (np.min(lows, 0) < np.max(highs, 0)) & (std > 1e-30)
        gain = np.divide(1, std, out=np.zeros_like(std), where=varies)
        return cls(mean.astype(np.float32), gain.astype(np.float32))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        standard = rows - self.mean
        standard *= self.gain
        return standard.clip(-LIMIT, LIMIT, out=standard)

    def tensors(self) -> dict[str, np.ndarray]:
        return {"normaliser/mean": self.mean, "normaliser/gain": self.gain}


@dataclass(frozen=True, eq=False)
class AngleNormaliser(Normaliser):
    """Takes angles as they are recorded, and standardises their continuous form."""

    space: ObservationSpace

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return super().__call__(self.space.unwrap_angles(rows))


def normaliser_for(space: ObservationSpace, mean: np.ndarray, gain: np.ndarray) -> Normaliser:
    return AngleNormaliser(mean, gain, space) if space.angles else Normaliser(mean, gain)
