"""Images that are stored as PNG or JPEG, and the frames of the Atari games."""

import io
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from PIL import Image

from unbraid.data.images import ImageSpec
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, reading
from unbraid.io.limits import require_believable

ATARI_SCREEN = (210, 160, 3)
ATARI_FRAME = (84, 84)
ATARI_ACTIONS = 18


def decoded_image(content: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Its size is checked before it is unpacked."""
    height, width, channels = ImageSpec(shape).layout
    with (
        reading("an image"),
        Image.open(io.BytesIO(bytes(content)), formats=["PNG", "JPEG"]) as image,
    ):
        if image.size != (width, height):
            raise InputError(
                f"an image is {image.height} × {image.width}, and not {height} × {width}."
            )
        pixels = np.asarray(image.convert({1: "L", 4: "RGBA"}.get(channels, "RGB")))
        pixels = pixels.reshape(height, width, channels)
    return (np.moveaxis(pixels, 2, 0) if ImageSpec(shape).channels_first else pixels).reshape(shape)


def is_jpeg(cell: Any) -> bool:
    """By its two ends, which a row of pixels may have only by a chance of one in a trillion."""
    if isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype == np.uint8:
        cell = cell.tobytes()
    return isinstance(cell, bytes) and cell[:3] == b"\xff\xd8\xff" and cell[-2:] == b"\xff\xd9"


def decoded_images(contents: Sequence[Any] | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    require_believable("the images", len(contents) * prod(shape), sum(map(len, contents)))
    # The first shows that the declared shape is real, before room is made for all.
    images = current_store().empty(
        (len(contents), *decoded_image(contents[0], shape).shape), np.uint8
    )
    for at, content in enumerate(contents):
        images[at] = decoded_image(content, shape)
    return images


def atari_frame(screen: np.ndarray) -> np.ndarray:
    """Grey and small. Logs and rollouts both come through here, so they cannot differ."""
    return np.asarray(
        Image.fromarray(screen).convert("L").resize(ATARI_FRAME, Image.Resampling.BOX)
    )
