"""Fitting on images: a dot that one player follows and the other flees."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from image_policies import untrained_on_images
from sklearn.metrics import adjusted_rand_score

import unbraid
from unbraid.data.image_encoder import (
    GEOMETRIES,
    apply_convolutions,
    encode_images,
    patches,
    states_for,
)
from unbraid.models.pixel_policy import PixelPolicy, _max_pool

SMALL = {"hidden": (16,), "batch_size": 32}
ENCODER = {"encoder": {"steps": 100, "channels": (4, 8, 8), "features": 3, "kind": "layout"}}


def dots(seed, episodes=6, length=30):
    rng, labels = np.random.default_rng(seed), np.arange(episodes) % 2
    sides, frames = rng.integers(2, size=episodes * length), np.zeros((episodes * length, 36, 36))
    for frame, side, row in zip(frames, sides, rng.integers(8, 24, len(sides)), strict=True):
        frame[row : row + 5, 6 + 18 * side : 11 + 18 * side] = 255
    seen = {"camera": frames.astype(np.uint8), "speed": rng.normal(size=(len(sides), 1))}
    actions, ids = sides ^ np.repeat(labels, length), np.arange(len(sides)) // length
    data = unbraid.Trajectories.from_arrays(seen, actions, rewards=1.0 * sides, episode_id=ids)
    return data, seen, actions, labels


def test_patches_are_laid_out_by_row_column_and_channel():
    found = patches(np.arange(24).reshape(1, 4, 6, 1), 4, 2)
    assert found.shape == (1, 1, 2, 16)
    assert found[0, 0, 1].tolist() == [2, 3, 4, 5, 8, 9, 10, 11, 14, 15, 16, 17, 20, 21, 22, 23]


@pytest.mark.parametrize("kind", GEOMETRIES)
def test_training_and_acting_encode_images_alike(kind):
    rng, (data, *_) = np.random.default_rng(0), dots(0, 2, 2)
    data = encode_images(data, untrained_on_images(data, rng, kind).normaliser)
    network, rows = PixelPolicy.create(data, (4,), 2, 2, rng), np.arange(4)
    network = jax.tree.map(lambda each: each + np.float32(rng.normal(0, 0.03, each.shape)), network)
    examples = network.examples(data, None)
    inputs, second = examples.batch(rows).inputs, np.eye(2, dtype="f")[[1] * 4]
    trained = jax.jit(PixelPolicy.states)(network, *inputs, second, examples.constants)
    acting = states_for(network.policies(data)[1].normaliser, data, rows)
    np.testing.assert_allclose(trained, acting, atol=1e-3)


def test_the_short_cut_to_the_peaks_has_the_gradient_of_a_plain_maximum():
    rng, geometry = np.random.default_rng(0), GEOMETRIES["details"]
    images = np.float32(rng.normal(size=(2, 12, 16, 1)))
    weights = [np.float32(rng.normal(size=shape)) for shape in ((16, 3), (12, 3), (3, 4))]

    def gradient(pool):
        def total(weights):
            layers = [lambda rows, own=own: rows @ own for own in weights]
            return pool(partial(apply_convolutions, geometry, layers, xp=jnp), images).sum()

        return jax.jit(jax.grad(total))(weights)[0]

    plain = gradient(lambda run, images: run(images).max((1, 2)))
    np.testing.assert_allclose(gradient(partial(_max_pool, geometry)), plain, rtol=1e-3, atol=1e-4)


def assert_each_policy_acts_as_its_player(run, data, seen, actions, labels):
    """The two players do the opposite of each other, so no policy can suit both."""
    for player, style in enumerate(run.styles.labels[:2]):
        acted = run.policy(style).act(seen)
        assert (acted == actions)[data.per_step(labels) == player].mean() > 0.95


@pytest.mark.training(steps=30)
def test_styles_are_found_cloned_saved_exported_and_labelled(tmp_path):
    data, _, _, labels = dots(0)
    options = {"styles": 2, "learner": "bc", "steps": 200, "progress": False}
    unbraid.fit(data, out=tmp_path / "run", settings=SMALL | ENCODER, **options)
    run, (new, seen, actions, _) = unbraid.load(tmp_path / "run"), dots(1)
    assert adjusted_rand_score(labels, run.styles.labels) == 1
    assert np.array_equal(run.label(new, progress=False).labels, run.styles.labels)
    assert_each_policy_acts_as_its_player(run, new, seen, actions, labels)
    run.export(1, tmp_path / "policy.onnx")
    inputs = {"image_0": np.float32(seen["camera"]), "observation": np.float32(seen["speed"])}
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    assert np.array_equal(session.run(["action"], inputs)[0], run.policy(1).act(seen))

    options |= {"styles": run.styles, "learner": "cql", "steps": 300}
    cql = unbraid.fit(data, settings=SMALL | {"learning_rate": 0.01}, **options)
    assert_each_policy_acts_as_its_player(cql, new, seen, actions, labels)
