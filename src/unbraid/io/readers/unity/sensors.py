"""One sensor's observation as an array, from 0 to 1 and channels first where it is an image."""

import io
from math import prod
from typing import Any

import numpy as np
from PIL import Image

from unbraid.data.images import MAX_CHANNELS, ImageSpec
from unbraid.errors import InputError, reading

PNG = b"\x89PNG\r\n\x1a\n"


def sensed(observation: Any) -> np.ndarray:
    shape = tuple(observation.shape)
    if not 1 <= len(shape) <= 3 or min(shape) < 0:
        raise InputError(f"a sensor has the shape {list(shape)}")
    if observation.compression:
        return _pixels(observation, ImageSpec(shape).shape)
    values = np.array(observation.floats.values, np.float32)
    if len(values) != prod(shape):
        raise InputError(f"a sensor of shape {list(shape)} has {len(values)} values")
    return values.reshape(shape)


def _pixels(observation: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Each PNG holds three channels. Until release 21, the shape had its channels last."""
    before, *files = observation.images.split(PNG, MAX_CHANNELS)
    if before or not files or len(shape) != 3:
        raise InputError("a compressed sensor holds no PNG")
    planes, channels = [], 0
    for file in files:
        with reading("an image"), Image.open(io.BytesIO(PNG + file), formats=["PNG"]) as image:
            if (sides := image.size[::-1]) not in (shape[1:], shape[:2]):
                raise InputError(f"a sensor of shape {list(shape)} has an image of {list(sides)}")
            channels = shape[0] if sides == shape[1:] else shape[2]
            planes += list(np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1) / 255)
    # Planes of one channel are averaged, as those of a grey image are. -1 is padding.
    owners = list(observation.channel_map) or ([0] * 3 if channels == 1 else [*range(channels)])
    if len(owners) > len(planes) or set(owners) - {-1} != set(range(channels)):
        raise InputError(f"a sensor of {channels} channels has {len(planes)}, mapped as {owners}")
    pairs = list(zip(owners, planes, strict=False))
    return np.stack([np.mean([p for o, p in pairs if o == at], 0) for at in range(channels)])
