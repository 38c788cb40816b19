"""Images that are stored as PNG or JPEG, and the frames of the Atari games."""

import io
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from PIL import Image

from unbraid.data.pictures import Picture
from unbraid.data.scratch import scratch
from unbraid.errors import InputError, reading

ATARI_SCREEN = (210, 160, 3)
ATARI_FRAME = (84, 84)
ATARI_ACTIONS = 18


def decoded_image(content: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Its size is checked before it is unpacked."""
    height, width, channels = Picture(shape).layout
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
    return (np.moveaxis(pixels, 2, 0) if Picture(shape).channels_first else pixels).reshape(shape)


def decoded_images(contents: Sequence[Any] | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # The first shows that the declared shape is real, before room is made for all.
    first = decoded_image(contents[0], shape)
    images = scratch().empty((len(contents), prod(first.shape)), np.uint8)
    for at, content in enumerate(contents):
        images[at] = decoded_image(content, shape).ravel()
    return images


def atari_frame(screen: np.ndarray) -> np.ndarray:
    """Grey and small. Logs and rollouts both come through here, so they cannot differ."""
    return np.asarray(
        Image.fromarray(screen).convert("L").resize(ATARI_FRAME, Image.Resampling.BOX)
    )
