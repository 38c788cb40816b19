"""The encoder of `data/image_encoder.py` as ONNX: from the user's own images to their features."""

from math import prod

import numpy as np

from unbraid.data.image_encoder import Encoder, Geometry, ImageEncoder
from unbraid.data.images import ROUNDING, ImageSpec
from unbraid.data.normaliser import LIMIT
from unbraid.policy.onnx_graph import Graph, Value


def image_features(graph: Graph, image_encoder: ImageEncoder, images: list[Value]) -> list[Value]:
    """`images` has an input for each of the space's pictures."""
    space, found, first = image_encoder.space, [], 0
    for picture, encoder, given in zip(space.images, image_encoder.encoders, images, strict=True):
        own = slice(first, first := first + prod(picture.frame))
        mean, gain = (
            each[own].reshape(picture.frame).transpose(2, 0, 1)
            for each in (image_encoder.pixels.mean, image_encoder.pixels.gain)
        )
        standard = graph("Mul", graph("Sub", _frames(graph, picture, given), mean), gain)
        height, width, channels = picture.frame
        stack = graph.shaped(
            graph.clipped(standard, -LIMIT, LIMIT), space.history * channels, height, width
        )
        found.append(_encoded(graph, image_encoder.geometry, encoder, stack, (height, width)))
    return found


def _frames(graph: Graph, picture: ImageSpec, images: Value) -> Value:
    """`ImageSpec.frames`, with the channels first and each step of a history as a row."""
    if picture.channels_first:
        images = graph.shaped(images, *picture.shape)
    else:
        images = graph("Transpose", graph.shaped(images, *picture.layout), perm=[0, 3, 1, 2])
    levels = graph("Mul", graph("Sub", images, picture.low), picture.gain)
    frames = graph("Floor", graph.clipped(graph("Add", levels, ROUNDING), 0, 255))
    if picture.shrink == (1, 1):
        return frames
    means = graph("AveragePool", frames, kernel_shape=picture.shrink, strides=picture.shrink)
    return graph("Floor", graph("Add", means, ROUNDING))


def _encoded(
    graph: Graph, geometry: Geometry, encoder: Encoder, images: Value, sides: tuple[int, int]
) -> Value:
    margins = [geometry.margin(side) for side in sides]
    for (weight, bias), (kernel, stride) in zip(encoder, geometry.convolutions, strict=False):
        filters = np.reshape(weight, (kernel, kernel, -1, len(bias))).transpose(3, 2, 0, 1)
        layout = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [0, 0, *margins]}
        images, margins = graph("Relu", graph("Conv", images, filters, bias, **layout)), [0, 0]
    if geometry.pooled:
        images = graph("GlobalMaxPool", images)
    weight, bias = encoder[-1]
    rows = graph.shaped(graph("Transpose", images, perm=[0, 2, 3, 1]), len(weight))
    return graph("Gemm", rows, weight, bias)
