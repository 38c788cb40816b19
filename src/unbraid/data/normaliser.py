"""Standardising observations."""

from dataclasses import dataclass

import numpy as np

# Keeps a rare flag, or a state far from the data, from swamping the first layer.
LIMIT = 10.0


@dataclass(frozen=True, eq=False)
class Normaliser:
    """`clip((x - mean) * gain, ±LIMIT)`. A column that never varied has gain 0."""

    mean: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Normaliser":
        mean = rows.mean(0, dtype=float)
        blocks = np.array_split(rows, 1 + rows.size // 2**22)
        deviation = np.sqrt(sum(((block - mean) ** 2).sum(0) for block in blocks) / len(rows))
        varies = (rows.min(0) < rows.max(0)) & (deviation > 1e-30)
        gain = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
        return cls(mean.astype(np.float32), gain.astype(np.float32))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        standard = rows - self.mean
        standard *= self.gain
        return standard.clip(-LIMIT, LIMIT, out=standard)

    def tensors(self) -> dict[str, np.ndarray]:
        return {"normaliser/mean": self.mean, "normaliser/gain": self.gain}
