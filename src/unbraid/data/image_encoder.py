"""Encodes frames as features with three convolutions and a linear layer, in NumPy or JAX."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from unbraid.data.normaliser import LIMIT, Normaliser, normaliser_for
from unbraid.data.observations import ObservationSpace
from unbraid.data.stores.lazy import HistoryStack, Shard
from unbraid.data.trajectories import Trajectories

BLOCK_ROWS = 16  # The patches of this many frames fit in the CPU cache.
Encoder = tuple[Any, ...]  # A layer for each convolution, and the linear one.
READ_ROWS = 512


class Geometry(NamedTuple):
    convolutions: tuple[tuple[int, int], ...]  # Kernel and stride.
    pooled: bool  # Whether global max pooling comes before the linear layer.

    @property
    def stride(self) -> int:
        return prod(stride for _, stride in self.convolutions)

    @property
    def reach(self) -> int:
        """The side of the receptive field, in pixels."""
        side = 1
        for kernel, stride in reversed(self.convolutions):
            side = (side - 1) * stride + kernel
        return side

    def map_size(self, side: int) -> int:
        return 1 + max(-(-(side - self.reach) // self.stride), 0)

    def margin(self, side: int) -> int:
        """Returns the padding that the convolutions need to cover the whole side."""
        return self.reach + (self.map_size(side) - 1) * self.stride - side

    def layer_sizes(
        self, frame: Sequence[int], history: int, widths: Sequence[int], features: int
    ) -> list[tuple[int, int]]:
        """Returns each layer's inputs and outputs. A patch is ordered by row, column, channel."""
        sizes, channels = [], history * frame[2]
        for (kernel, _), outputs in zip(self.convolutions, widths, strict=True):
            sizes.append((kernel * kernel * channels, outputs))
            channels = outputs
        cells = 1 if self.pooled else prod(map(self.map_size, frame[:2]))
        return [*sizes, (cells * channels, features)]


GEOMETRIES = {
    "layout": Geometry(((8, 4), (4, 2), (3, 1)), pooled=False),  # As in Mnih et al., 2015.
    "details": Geometry(((4, 2), (2, 1), (1, 1)), pooled=True),
}


def patches(images: Any, kernel: int, stride: int, xp: ModuleType = np) -> Any:
    """Returns [image, row, column, patch]. On a CPU, a matrix product beats XLA's convolution."""
    count, height, width, channels = images.shape
    cells = images.reshape(count, height // stride, stride, width // stride, stride * channels)
    span = kernel // stride
    rows, columns = height // stride - span + 1, width // stride - span + 1
    tall = xp.concatenate([cells[:, i : i + rows] for i in range(span)], 2).swapaxes(2, 3)
    wide = xp.concatenate([tall[:, :, i : i + columns] for i in range(span)], 4)
    return wide.reshape(count, rows, columns, -1)


def stack_frames(
    space: ObservationSpace, geometry: Geometry, pixels: Any, frames: Any, xp: ModuleType = np
) -> Iterator[Any]:
    """Yields each camera's images, standardised and padded, with the history as channels.

    `frames` is [row, history × pixels], and `pixels` is the mean and gain for one step.
    """
    (mean, gain), first = pixels, 0
    steps = ((frames.reshape(len(frames), space.history, -1) - mean) * gain).clip(-LIMIT, LIMIT)
    for image in space.images:
        values = steps[:, :, first : (first := first + prod(image.frame))]
        stacked = xp.moveaxis(values.reshape(*values.shape[:2], *image.frame), 1, 3)
        sides = image.frame[:2]
        margins = [(0, geometry.margin(side)) for side in sides]
        yield xp.pad(stacked.reshape(len(frames), *sides, -1), ((0, 0), *margins, (0, 0)))


def apply_convolutions(
    geometry: Geometry, layers: Sequence[Callable[[Any], Any]], images: Any, xp: ModuleType = np
) -> Any:
    for layer, (kernel, stride) in zip(layers, geometry.convolutions, strict=True):
        inputs = patches(images, kernel, stride, xp)
        images = xp.maximum(layer(inputs.reshape(-1, inputs.shape[-1])), 0)
        images = images.reshape(*inputs.shape[:3], -1)
    return images


def _linear(weight: np.ndarray, bias: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows @ weight + bias


@dataclass(frozen=True, eq=False)
class ImageEncoder(Normaliser):
    """The normaliser for logs with images. A state is the numbers followed by the features."""

    space: ObservationSpace
    pixels: Normaliser
    encoders: tuple[Encoder, ...]
    geometry: Geometry

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        steps = rows.reshape(len(rows), self.space.history, self.space.width)
        return self.states(*np.split(steps, [self.space.numbers], axis=2))

    def states(self, numbers: np.ndarray, frames: np.ndarray) -> np.ndarray:
        recorded = numbers.reshape(len(frames), self.space.history * self.space.numbers)
        numbers = self.space.unwrap_angles(recorded)
        first = numbers.shape[1]
        rows = np.empty((len(frames), len(self.mean)), np.float32)
        rows[:, :first] = numbers
        for start in range(0, len(rows), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            rows[block, first:] = self._features(frames[block])
        return super().__call__(rows)

    def _features(self, frames: np.ndarray) -> np.ndarray:
        features, geometry = [], self.geometry
        cameras = stack_frames(self.space, geometry, (self.pixels.mean, self.pixels.gain), frames)
        for (*layers, last), images in zip(self.encoders, cameras, strict=True):
            maps = apply_convolutions(geometry, [partial(_linear, *p) for p in layers], images)
            maps = maps.max(1).max(1) if geometry.pooled else maps.reshape(len(maps), -1)
            features.append(_linear(last[0], last[1], maps))
        return np.hstack(features)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = {
            "pixels/mean": self.pixels.mean,
            "pixels/gain": self.pixels.gain,
            "geometry/convolutions": np.array(self.geometry.convolutions, np.int32),
            "geometry/pooled": np.array([self.geometry.pooled]),
        }
        for image, encoder in enumerate(self.encoders):
            for i, (weight, bias) in enumerate(encoder):
                prefix = f"encoder{image}/layer{i}"
                tensors |= {f"{prefix}/weight": weight, f"{prefix}/bias": bias}
        return super().tensors() | tensors


def restore_normaliser(tensors: Mapping[str, np.ndarray], space: ObservationSpace) -> Normaliser:
    mean, gain = tensors["normaliser/mean"], tensors["normaliser/gain"]
    if not space.images:
        return normaliser_for(space, mean, gain)
    convolutions = tuple(map(tuple, tensors["geometry/convolutions"].tolist()))
    encoders = tuple(
        tuple(
            (tensors[f"encoder{image}/layer{i}/weight"], tensors[f"encoder{image}/layer{i}/bias"])
            for i in range(len(convolutions) + 1)
        )
        for image in range(len(space.images))
    )
    pixels = Normaliser(tensors["pixels/mean"], tensors["pixels/gain"])
    geometry = Geometry(convolutions, bool(tensors["geometry/pooled"][0]))
    return ImageEncoder(mean, gain, space, pixels, encoders, geometry)


def encode_images(
    data: Trajectories, encoder: Normaliser, advance: Callable[[int], None] = lambda _: None
) -> Trajectories:
    """Stores `encoder`'s states in the log. Each process encodes its own frames."""
    if not isinstance(encoder, ImageEncoder) or vars(data).get("normaliser") is encoder:
        return data
    frames, local = data.arrays.frames.rows, data.arrays.local_only()
    first, count = 0, len(frames)
    if isinstance(frames, Shard):
        first, count = frames.first, len(frames.local)
    states = data.store.empty((count, len(encoder.mean)), np.float32)
    for start in range(0, count, READ_ROWS):
        rows = np.arange(start, min(start + READ_ROWS, count))
        states[rows] = encoder.states(local.numbers[first + rows], local.frames[first + rows])
        advance(len(rows))
    advance(len(frames) - count)
    stored = replace(frames, local=states) if isinstance(frames, Shard) else states
    arrays = data.arrays._replace(states=HistoryStack(stored, data.arrays.frames.starts))
    return data.replace(normaliser=encoder, arrays=arrays)


def states_for(normaliser: Normaliser, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    """Returns the states for a policy with `normaliser`, which may be its own image encoder."""
    if normaliser is data.normaliser or not isinstance(normaliser, ImageEncoder):
        return data.states(rows)
    blocks = np.split(rows, range(READ_ROWS, len(rows), READ_ROWS))
    numbers, frames = data.arrays.numbers, data.arrays.frames
    return np.vstack([normaliser.states(numbers[block], frames[block]) for block in blocks])
