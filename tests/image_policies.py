"""Policies that see images, with random weights."""

import numpy as np
from kinds import layers

from unbraid.data.image_encoder import GEOMETRIES, ImageEncoder
from unbraid.data.normaliser import Normaliser
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy

FEATURES = 12


def untrained_on_images(data, rng, kind="layout"):
    space, geometry = data.observation_space, GEOMETRIES[kind]
    encoders = tuple(
        tuple(
            layers(rng, *size)[0]
            for size in geometry.layer_sizes(picture.frame, space.history, (16, 32, 32), FEATURES)
        )
        for picture in space.images
    )
    width = data.state_size + FEATURES * len(encoders)
    mean, gain = np.float32(rng.normal(0, 0.1, width)), np.float32(rng.uniform(1, 3, width))
    encoder = ImageEncoder(
        mean,
        gain,
        space,
        Normaliser.of(np.float32(data.arrays.frames.latest[:])),
        encoders,
        geometry,
    )
    core = MLP(layers(rng, width, 16, sum(data.action_space.output_sizes)))
    return Policy(space, encoder, core, data.action_space)
