"""Decodes PNG and JPEG images, and converts Atari screens to frames."""

import io
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from PIL import Image

from unbraid.data.images import ImageSpec
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, reading
from unbraid.io.limits import check_size

ATARI_SCREEN = (210, 160, 3)
ATARI_FRAME = (84, 84)
ATARI_ACTIONS = 18


def decode_image(content: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Decodes an image, after checking that its header has the expected size."""
    height, width, channels = ImageSpec(shape).layout
    formats = ["PNG", "JPEG"]
    with reading("an image"), Image.open(io.BytesIO(bytes(content)), formats=formats) as image:
        if image.size != (width, height):
            raise InputError(
                f"an image is {image.height} × {image.width}, and not {height} × {width}."
            )
        pixels = np.asarray(image.convert({1: "L", 4: "RGBA"}.get(channels, "RGB")))
        pixels = pixels.reshape(height, width, channels)
    return (np.moveaxis(pixels, 2, 0) if ImageSpec(shape).channels_first else pixels).reshape(shape)


def is_jpeg(cell: Any) -> bool:
    """Tests the first and last bytes. Raw pixels match with a probability of one in a trillion."""
    if isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype == np.uint8:
        cell = cell.tobytes()
    return isinstance(cell, bytes) and cell[:3] == b"\xff\xd8\xff" and cell[-2:] == b"\xff\xd9"


def decode_images(contents: Sequence[Any] | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    check_size("the images", len(contents) * prod(shape), sum(map(len, contents)))
    # Decoding the first image verifies the declared shape before the array is allocated.
    decode_image(contents[0], shape)
    images = current_store().empty((len(contents), *shape), np.uint8)
    for row, content in enumerate(contents):
        images[row] = decode_image(content, shape)
    return images


def atari_frame(screen: np.ndarray) -> np.ndarray:
    """Shrinks a screen to a grey frame. Logs and rollouts both use this, so they always agree."""
    grey = Image.fromarray(screen).convert("L")
    return np.asarray(grey.resize(ATARI_FRAME, Image.Resampling.BOX))
