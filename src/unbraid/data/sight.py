"""From frames to features, by three convolutions and a linear layer (Mnih et al., 2015).

The same code runs in NumPy and in JAX.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from unbraid.data.normaliser import LIMIT, Normaliser
from unbraid.data.observations import ObservationSpace

CONVOLUTIONS = ((8, 4), (4, 2), (3, 1))  # Kernel and stride.
BLOCK_ROWS = 32  # Their patches stay in the cache.
Encoder = tuple[Any, ...]  # A layer for each convolution, and the linear one.


def padded_side(side: int) -> int:
    """The least that the convolutions cover whole."""
    return 36 + max(-(-(side - 36) // 8), 0) * 8


def layer_sizes(
    frame: Sequence[int], history: int, widths: Sequence[int], features: int
) -> list[tuple[int, int]]:
    """Inputs and outputs. A convolution's inputs are a patch, by row, column and channel."""
    sizes, channels = [], history * frame[2]
    for (kernel, _), outputs in zip(CONVOLUTIONS, widths, strict=True):
        sizes.append((kernel * kernel * channels, outputs))
        channels = outputs
    places = prod((padded_side(side) - 28) // 8 for side in frame[:2])
    return [*sizes, (places * channels, features)]


def patches(images: Any, kernel: int, stride: int, xp: ModuleType = np) -> Any:
    """[image, row, column, patch]. On a CPU, XLA multiplies faster than it convolves."""
    count, height, width, channels = images.shape
    cells = images.reshape(count, height // stride, stride, width // stride, stride * channels)
    reach = kernel // stride
    rows, columns = height // stride - reach + 1, width // stride - reach + 1
    tall = xp.concatenate([cells[:, at : at + rows] for at in range(reach)], 2).swapaxes(2, 3)
    wide = xp.concatenate([tall[:, :, at : at + columns] for at in range(reach)], 4)
    return wide.reshape(count, rows, columns, -1)


def stacks(space: ObservationSpace, frames: Any, xp: ModuleType = np) -> Iterator[Any]:
    """Each image's frames as one, with the history as channels: from [row, history × pixels]."""
    steps, first = frames.reshape(len(frames), space.history, -1), 0
    for picture in space.pictures:
        own = steps[:, :, first : first + prod(picture.frame)]
        stacked = xp.moveaxis(own.reshape(*own.shape[:2], *picture.frame), 1, 3)
        yield stacked.reshape(len(frames), *picture.frame[:2], -1)
        first += prod(picture.frame)


def _linear(layer: Any, rows: Any) -> Any:
    return rows @ layer[0] + layer[1]


def features_of(
    space: ObservationSpace,
    pixels: Normaliser | tuple[Any, Any],
    encoders: Sequence[Encoder],
    frames: Any,
    xp: ModuleType = np,
    linear: Callable[[Any, Any], Any] = _linear,
) -> Any:
    """`pixels` are a mean and a gain for one step's frames."""
    mean, gain = (pixels.mean, pixels.gain) if isinstance(pixels, Normaliser) else pixels
    standard = ((frames.reshape(len(frames), space.history, -1) - mean) * gain).clip(-LIMIT, LIMIT)
    found = []
    for encoder, images in zip(encoders, stacks(space, standard, xp), strict=True):
        margins = [(0, padded_side(side) - side) for side in images.shape[1:3]]
        images = xp.pad(images, ((0, 0), *margins, (0, 0)))
        for layer, (kernel, stride) in zip(encoder, CONVOLUTIONS, strict=False):
            seen = patches(images, kernel, stride, xp)
            outputs = linear(layer, seen.reshape(-1, seen.shape[-1]))
            images = xp.maximum(outputs, 0).reshape(*seen.shape[:3], -1)
        found.append(linear(encoder[-1], images.reshape(len(images), -1)))
    return xp.hstack(found)


@dataclass(frozen=True, eq=False)
class Sight(Normaliser):
    """The normaliser of observations with images. A state is the numbers, and then the features."""

    space: ObservationSpace
    pixels: Normaliser
    encoders: tuple[Encoder, ...]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        steps = rows.reshape(len(rows), self.space.history, self.space.width)
        return self.states(*np.split(steps, [self.space.numbers], axis=2))

    def states(self, numbers: np.ndarray, frames: np.ndarray) -> np.ndarray:
        features = [
            features_of(self.space, self.pixels, self.encoders, frames[at : at + BLOCK_ROWS])
            for at in range(0, len(frames), BLOCK_ROWS)
        ]
        flat = numbers.reshape(len(numbers), self.space.history * self.space.numbers)
        width = len(self.mean) - flat.shape[1]
        return super().__call__(
            np.hstack([flat, np.vstack([np.zeros((0, width), "f"), *features])])
        )

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = {"pixels/mean": self.pixels.mean, "pixels/gain": self.pixels.gain}
        for image, encoder in enumerate(self.encoders):
            for at, (weight, bias) in enumerate(encoder):
                own = f"encoder{image}/layer{at}"
                tensors |= {f"{own}/weight": weight, f"{own}/bias": bias}
        return super().tensors() | tensors


def normaliser_in(tensors: Mapping[str, np.ndarray], space: ObservationSpace) -> Normaliser:
    own, pixels = (
        [tensors[f"{kind}/{name}"] for name in ("mean", "gain")]
        for kind in ("normaliser", "pixels" if space.pictures else "normaliser")
    )
    if not space.pictures:
        return Normaliser(*own)
    encoders = tuple(
        tuple(
            (tensors[f"encoder{image}/layer{at}/weight"], tensors[f"encoder{image}/layer{at}/bias"])
            for at in range(len(CONVOLUTIONS) + 1)
        )
        for image in range(len(space.pictures))
    )
    return Sight(own[0], own[1], space, Normaliser(*pixels), encoders)
