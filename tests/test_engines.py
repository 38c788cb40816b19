"""Models for Unity and for Godot, run and decoded as each engine does."""

from dataclasses import replace

import kinds
import numpy as np
import onnxruntime
import pytest
import recordings
from image_policies import untrained_on_images
from kinds import layers, untrained
from recordings import camera, demo, record, vector

import unbraid
from unbraid.api.export import export
from unbraid.policy.ensembles import Blend, Hysteresis, StyleSelector, Switch
from unbraid.storage.manifest import DataRecord


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def exported(tmp_path):
    def session(policy, data, target, actions=None):
        logs = DataRecord((), "", 0, 0, (), mask_width=data.mask_width, engine=data.engine)
        export(policy, logs, tmp_path / "bot.onnx", target, actions)
        return onnxruntime.InferenceSession(tmp_path / "bot.onnx")

    return session


def answers(session, **inputs):
    found = session.run(None, {name: np.float32(each) for name, each in inputs.items()})
    return dict(zip((each.name for each in session.get_outputs()), found, strict=True))


def switch(data, rng):
    first, selector = untrained(data, rng), [layers(rng, data.state_size, 8, 2) for _ in "ab"]
    spaces = first.observation_space, first.normaliser, first.network, first.action_space
    return Switch(
        *spaces, (first, untrained(data, rng)), StyleSelector(Hysteresis(10, 3, 0.1), *selector)
    )


def test_unity_has_every_sensor_and_ml_agents_own_outputs(tmp_path, exported, rng):
    data = unbraid.read(recordings.unity(tmp_path / "a.demo"), columns={"obs_0": "ignore"})
    policy, seen = untrained(data, rng), rng.normal(size=(50, 1))
    session = exported(policy, data, "unity")
    assert [(each.name, each.shape[1:]) for each in session.get_inputs()] == [
        ("obs_0", [2]),
        ("obs_1", [1]),
        ("action_masks", [2]),
    ]
    found = answers(session, obs_0=np.zeros((50, 2)), obs_1=seen, action_masks=np.ones((50, 2)))
    facts = {name: each.tolist() for name, each in found.items() if len(each) == 1}
    assert facts == {
        "version_number": [3],
        "memory_size": [0],
        "continuous_action_output_shape": [1],
        "discrete_action_output_shape": [[2]],
    }
    for kind, acted in policy.act(seen).items():
        np.testing.assert_allclose(
            found[f"deterministic_{kind}_actions"], acted, atol=1e-5, strict=True
        )


def test_unity_obeys_masks_even_where_no_learned_id_is_left(exported, rng):
    data = kinds.masked(rng)
    policy, seen = untrained(data, rng), data.observations()
    session = exported(policy, data, "unity")
    found = answers(session, obs_0=seen, action_masks=data.masks)
    greedy, drawn = (found[f"{each}discrete_actions"][:, 0] for each in ("deterministic_", ""))
    assert np.array_equal(greedy, policy.act(seen, mask=data.masks))
    assert data.masks[np.arange(60), drawn].all()
    assert set(drawn) == {0, 2, 3}
    cornered = answers(session, obs_0=seen[:1], action_masks=[[0, 0, 0, 0, 1]])
    assert cornered["discrete_actions"] == cornered["deterministic_discrete_actions"] == 4


def test_unity_samples_as_act_does(exported, rng):
    data = kinds.hybrid(rng)
    policy = Blend.of([untrained(data, rng), untrained(data, rng)], {0: 0.7, 1: 0.3})
    seen = np.ones((20_000, 3))
    found = answers(exported(policy, data, "unity"), obs_0=seen, action_masks=np.ones_like(seen))
    # Ids that run below zero are amounts to an engine.
    drawn = np.hstack([found["continuous_actions"], found["discrete_actions"]])
    ours = policy.act(seen, sample=True, seed=0)
    for moment in (np.mean, np.std):
        assert (np.abs(moment(drawn, 0) - moment(ours, 0)) < 0.06 * ours.std(0)).all()


def test_unity_keeps_a_history_and_a_held_style_in_its_memory(exported, rng):
    data = kinds.KINDS["history"](rng)
    policy, memory = switch(data, rng), np.zeros((1, 1, 7))
    session, player = exported(policy, data, "unity"), policy.player()
    for seen in rng.normal(size=(40, 2)):
        found = answers(session, obs_0=seen[None], recurrent_in=memory)
        memory = found["recurrent_out"]
        assert found["deterministic_continuous_actions"][0] == pytest.approx(
            player.act(seen), abs=1e-4
        )
    assert found["memory_size"] == 7


@pytest.mark.parametrize("recorded", [True, False])
def test_unity_gives_images_from_0_to_1_with_their_channels_first(
    tmp_path, exported, rng, recorded
):
    planes, speeds = rng.integers(0, 256, (60, 3, 36, 40), np.uint8), rng.normal(size=(60, 1))
    if recorded:
        sensors = ([camera(p, p.shape), vector(s)] for p, s in zip(planes, speeds, strict=True))
        records = [record(each, [rng.normal()]) for each in sensors]
        data = unbraid.read(demo(tmp_path / "a.demo", records, 1))
        seen = {"obs_0": planes / 255, "obs_1": speeds}
    else:
        seen = {"camera": planes.transpose(0, 2, 3, 1), "speed": speeds}
        data = unbraid.Trajectories.from_arrays(seen, speeds, episode_id=kinds.EPISODE)
    policy = untrained_on_images(data, rng)
    found = answers(exported(policy, data, "unity"), obs_0=planes / 255, obs_1=speeds)
    np.testing.assert_allclose(
        found["deterministic_continuous_actions"], policy.act(seen), atol=1e-3
    )


def as_the_plugin_decodes(row, parts):
    action, skips = [], any(kind == "discrete" for kind, _ in parts)
    for kind, size in parts:
        own, row = row[:size], row[size * (2 if skips and kind == "continuous" else 1) :]
        action += [own.argmax() * (own.max() > 0)] if kind == "discrete" else [*own.clip(-1, 1)]
    assert not len(row)
    return action


@pytest.mark.parametrize(
    ("columns", "given", "parts"),
    [
        ("aa", None, [("continuous", 2)]),
        ("i", None, [("discrete", 3)]),
        ("aki", None, [("continuous", 2), ("discrete", 3)]),
        (
            "aai",
            "continuous:1, Continuous:1,discrete:5",
            [("continuous", 1)] * 2 + [("discrete", 5)],
        ),
    ],
)
def test_godot_decodes_the_actions_of_act(exported, rng, columns, given, parts):
    made = {"a": rng.uniform(-1, 1, 60), "i": rng.choice([0, 2], 60), "k": rng.integers(-1, 2, 60)}
    actions, seen = np.column_stack([made[each] for each in columns]), rng.normal(size=(60, 3))
    data = unbraid.Trajectories.from_arrays(seen, actions, episode_id=kinds.EPISODE)
    policy = untrained(data, rng)
    *hidden, (weight, bias) = policy.network.layers
    # Logits below zero, which the plugin would all pass over.
    bias = bias - 50 * (np.arange(len(bias)) >= 2 * columns.count("a"))
    policy = replace(policy, network=replace(policy.network, layers=(*hidden, (weight, bias))))
    found = answers(exported(policy, data, "godot", given), obs=seen, state_ins=np.ones(60))
    assert list(found) == ["output", "state_outs"]
    decoded = [as_the_plugin_decodes(row, parts) for row in found["output"]]
    np.testing.assert_allclose(decoded, policy.act(seen).reshape(60, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "target", "actions", "reason"),
    [
        ("continuous", "godot", None, "clamps"),
        ("history", "godot", None, "no memory"),
        ("masked", "godot", None, "no mask"),
        ("switch", "godot", None, "no memory"),
        ("buttons", "unity", "discrete:2", "covers 1 columns"),
        ("buttons", "unity", "jump", "lists the parts"),
        ("masked", "unity", "discrete:3", "runs from 0 to 3"),
        ("history", "unity", "discrete:3", "learned as continuous"),
        ("buttons", "onnx", "discrete:2", "--target"),
        ("buttons", "unreal", None, "no target"),
    ],
)
def test_what_an_engine_cannot_run_is_refused(
    tmp_path, exported, rng, kind, target, actions, reason
):
    data = kinds.KINDS.get(kind, kinds.buttons)(rng)
    with pytest.raises(unbraid.InputError, match=reason):
        exported((switch if kind == "switch" else untrained)(data, rng), data, target, actions)
    assert not list(tmp_path.iterdir())


def test_unity_keeps_the_shape_of_a_grid_with_many_channels(tmp_path, exported, rng):
    grids = np.float32(rng.random((20, 24, 20, 20)))
    records = [record([vector(each)], [rng.normal()]) for each in grids]
    data = unbraid.read(demo(tmp_path / "a.demo", records, 1))
    policy = untrained_on_images(data, rng)
    found = answers(exported(policy, data, "unity"), obs_0=grids)
    np.testing.assert_allclose(
        found["deterministic_continuous_actions"], policy.act(grids), atol=1e-3
    )


def test_unity_gets_a_continuous_action_from_a_stick_that_was_learned_as_discrete(
    tmp_path, exported, rng
):
    records = [record([vector([n])], [n % 3 - 1], [n % 2], forbidden=[0, 0, 1]) for n in range(20)]
    data = unbraid.read(demo(tmp_path / "a.demo", records, 1, [3]), action_kind="discrete")
    policy, seen = untrained(data, rng), rng.uniform(0, 20, (30, 1))
    found = answers(exported(policy, data, "unity"), obs_0=seen, action_masks=np.ones((30, 3)))
    for kind, acted in policy.act(seen).items():
        assert np.array_equal(found[f"deterministic_{kind}_actions"], acted)


@pytest.mark.parametrize("target", ["unity", "godot"])
def test_a_button_that_was_never_pressed_stays_so(exported, rng, target):
    seen, actions = rng.normal(size=(60, 3)), rng.uniform(-1, 1, (60, 2)) * [1, 0]
    data = unbraid.Trajectories.from_arrays(seen, actions, episode_id=kinds.EPISODE)
    session = exported(untrained(data, rng), data, target, "continuous:1,discrete:2")
    if target == "unity":
        pressed = answers(session, obs_0=seen, action_masks=np.ones((60, 2)))["discrete_actions"]
    else:
        pressed = answers(session, obs=seen, state_ins=np.ones(60))["output"][:, 2:].argmax(1)
    assert not pressed.any()
