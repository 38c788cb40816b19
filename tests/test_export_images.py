import json

import numpy as np
import pytest
from image_policies import untrained_on_images
from test_export import outputs

from unbraid import Trajectories
from unbraid.export.onnx_model import onnx_model

STEPS = 12


def policy_for(observations, rng, history=1):
    actions = rng.normal(0, 5, (STEPS, 3))
    return untrained_on_images(
        Trajectories.from_arrays(observations, actions, episode_length=6, history=history),
        rng,
        "details" if history == 2 else "layout",
    )


@pytest.mark.parametrize(
    ("shape", "span", "history"),
    [
        ((84, 84), None, 4),
        ((3, 37, 50), (0, 1), 2),
        ((210, 160, 3), None, 1),
        ((2, 263, 101), (-3, 900), 1),
    ],
)
def test_a_lone_image_goes_in_as_the_user_has_it(shape, span, history):
    rng = np.random.default_rng(0)
    images = rng.uniform(*span or (0, 256), (STEPS, *shape)).astype("f" if span else np.uint8)
    policy = policy_for(images, rng, history)
    # Some values lie beyond those of the logs.
    given = images * np.float32(1.2) if span else images
    given = given.reshape(-1, history, *shape) if history > 1 else given
    (action,) = outputs(policy, observation=given)
    np.testing.assert_allclose(action, policy.act(given), atol=2e-3, strict=True)
    assert np.ptp(action, 0).max() > 0.1


def test_each_camera_of_a_dict_is_an_input_beside_the_numbers():
    rng = np.random.default_rng(0)
    seen = {
        "top": rng.integers(256, size=(STEPS, 40, 48, 3), dtype=np.uint8),
        "joints": np.float32(rng.normal(size=(STEPS, 2))),
        "wrist": rng.random((STEPS, 1, 32, 32), np.float32),
        "tool": np.array(["cup", "pen"] * (STEPS // 2)),
    }
    policy = policy_for(seen, rng, history=2)
    legend = {each.key: json.loads(each.value) for each in onnx_model(policy, None).metadata_props}
    assert [each["name"] for each in legend["observation"]] == ["joints 0", "joints 1", "tool"]
    pairs = {name: each.reshape(-1, 2, *each.shape[1:]) for name, each in seen.items()}
    (action,) = outputs(
        policy,
        observation=np.dstack([pairs["joints"], pairs["tool"] == "pen"]),
        **{each["input"]: pairs[each["name"]] for each in legend["images"]},
    )
    np.testing.assert_allclose(action, policy.act(pairs), atol=2e-3)
    assert np.ptp(action, 0).max() > 0.1
