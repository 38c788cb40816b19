"""Stateful models play as `player` does, in ONNX's own layout, in Unity and in Godot."""

from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import kinds
import numpy as np
import onnxruntime
import pytest
from scipy.special import ndtr
from test_engines import answers

from unbraid.api.export import export
from unbraid.models.kinds import POLICY_KINDS
from unbraid.models.recurrent_policy import _later_outputs
from unbraid.policy.dial import SKILLS, Dial
from unbraid.policy.ensembles import Blend, Hysteresis, StyleSelector, Switch
from unbraid.policy.recurrent import columns_of
from unbraid.policy.stateful import exponential_from_normal
from unbraid.storage.manifest import DataRecord

STEPS = 25
CASES = [("flow", "continuous"), ("flow", "history"), ("mlp", "history")]
CASES += [("recurrent", kind) for kind in kinds.KINDS if kind != "words"]


def random_policies(name, data):
    """Two styles with dials, whose weights are large enough for every input to matter."""
    rng, model_type = np.random.default_rng(0), POLICY_KINDS[name].model(data)
    constants = model_type.examples(data, rng).constants
    if name == "flow":
        length = 4 * len(data.action_space.columns)
        coding = constants.coding._make(
            np.resize(x, (*x.shape[:-1], length)) for x in constants.coding
        )
        constants = constants._replace(coding=coding, played=2, min_progress=2.0)

    def policies(model):
        model = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.4, x.shape)), model)
        if name == "recurrent":  # Training keeps the other weights at zero.
            later = _later_outputs(columns_of(data.action_space))
            model = eqx.tree_at(lambda x: x.coupling, model, model.coupling * later)
        return model.policies(data, constants)

    model = model_type.create(data, (12, 12), 2, 1, rng, constants)
    pairs = zip(policies(model), policies(model.with_extra_input()), strict=True)
    return tuple(replace(own, dial=Dial(other.network, SKILLS**2 - 1)) for own, other in pairs)


@pytest.fixture
def exported(tmp_path):
    def session(policy, data, target="onnx", stateful=True):
        logs, path = DataRecord((), "", 0, 0, (), mask_width=data.mask_width), tmp_path / "bot.onnx"
        path.unlink(missing_ok=True)
        needs = export(policy, logs, path, target, None, stateful)
        return onnxruntime.InferenceSession(path), needs

    return session


def observations_of(data):
    shape = (STEPS, *data.observation_space.shape)
    return np.float32(np.random.default_rng(1).normal(0, 2, shape))


def require_same_play(session, policy, data, **constants):
    shapes = {port.name: (1, *port.shape[1:]) for port in session.get_inputs()}
    player, rng, memory = (
        policy.player(seed=5),
        np.random.default_rng(5),
        np.zeros(shapes["memory"]),
    )
    actions = []
    for step, observation in enumerate(observations_of(data)):
        inputs = {"observation": observation[None], "memory": memory, **constants}
        if "noise" in shapes:
            inputs["noise"] = rng.standard_normal(shapes["noise"])
        if (mask := None if data.masks is None else data.masks[step]) is not None:
            inputs["action_mask"] = mask[None]
        found = answers(session, **inputs)
        memory = found["next_memory"]
        actions.append(action := player.act(observation, mask=mask))
        np.testing.assert_allclose(found["action"][0], action, atol=2e-3, rtol=1e-4)
        assert mask is None or mask[action]
    assert len(np.unique(actions, axis=0)) > 1


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_onnx_plays_as_the_player_does_on_the_same_noise_and_plainly_as_act(exported, name, kind):
    data = kinds.KINDS[kind](np.random.default_rng(0))
    policy, _ = random_policies(name, data)
    session, _ = exported(policy, data)
    require_same_play(session, policy, data, skill=[[-1]])
    require_same_play(session, policy.at_skill(0.33), data, skill=[[0.33]])

    plain, _ = exported(easy := policy.at_skill(0.33), data, stateful=False)
    seen = observations_of(data)
    seen = np.stack([seen, -seen, seen], 1) if kind == "history" else seen
    masks = {} if data.masks is None else {"action_mask": data.masks[:STEPS]}
    assert [port.name for port in plain.get_inputs()] == ["observation", *masks]
    found = answers(plain, observation=seen, **masks)["action"]
    np.testing.assert_allclose(found, easy.act(seen, mask=masks.get("action_mask")), atol=2e-3)


@pytest.mark.parametrize(("name", "kind"), [("flow", "continuous"), ("recurrent", "hybrid")])
def test_a_blend_and_switch_carry_their_members_memory(exported, name, kind):
    rng = np.random.default_rng(0)
    members = random_policies(name, data := kinds.KINDS[kind](rng))
    networks = (kinds.layers(rng, data.state_size, 8, 2) for _ in range(2))
    spaces = data.observation_space, data.normaliser, members[0].network, data.action_space
    switch = Switch(*spaces, members, StyleSelector(Hysteresis(10, 3, 0.0), *networks))
    for policy in (Blend.of(members, {0: 0.6, 1: 0.4}), switch):
        assert policy.memory_size >= members[0].memory_size > 0
        require_same_play(exported(policy, data)[0], policy, data)
    plain, _ = exported(switch, data, stateful=False)
    assert [port.shape[1] for port in plain.get_inputs() if port.name == "memory"] == [2]


def sticky_keys():
    """A recurrent policy that repeats its last key with a chance of about 0.9, and its log."""
    data = kinds.buttons(np.random.default_rng(0))
    policy, _ = random_policies("recurrent", data)
    *hidden, (weight, _) = policy.network.head
    head = (*hidden, (0 * weight, np.float32([0, 0, np.log(9)] * 3)))
    return replace(
        policy, network=replace(policy.network, head=head, coupling=0 * policy.network.coupling)
    ), data


def repeats(actions):
    return np.mean(np.diff(actions, axis=0) == 0)


def test_a_player_repeats_at_the_networks_rate_and_greedily_holds_for_the_median_time():
    (policy, _), seen = sticky_keys(), np.zeros((200, 3))
    player, greedy = policy.player(seed=0), policy.player(sample=False)
    assert repeats([player.act(seen) for _ in range(STEPS)]) == pytest.approx(0.9, abs=0.01)
    # 0.9⁶ is above a half, and 0.9⁷ is below it.
    assert [greedy.act(seen[0])[0] for _ in range(15)] == [0] * 7 + [1] * 7 + [0]


def test_unity_carries_a_memory_for_its_sampled_and_for_its_deterministic_actions(exported):
    (policy, data), seen = sticky_keys(), np.zeros((200, 3))
    session, needs = exported(policy, data, "unity")
    assert needs["sensors"].endswith("obs_1 [1] (the skill)")
    assert "skill" not in exported(policy, data, "unity", stateful=False)[1]["sensors"]
    memory, greedy = np.zeros((200, 1, 2 * policy.memory_size)), policy.player(sample=False)
    sampled, inputs = (
        [],
        {"obs_0": seen, "obs_1": seen[:, :1] - 1, "action_masks": np.ones((200, 6))},
    )
    for _ in range(STEPS):
        found = answers(session, recurrent_in=memory, **inputs)
        assert np.array_equal(found["deterministic_discrete_actions"], greedy.act(seen))
        sampled.append(found["discrete_actions"])
        memory = found["recurrent_out"]
    assert repeats(sampled) == pytest.approx(0.9, abs=0.02)


def test_godot_carries_the_memory_as_a_last_action_that_it_observes_again(exported):
    policy, data = sticky_keys()
    (session, needs), size = exported(policy, data, "godot"), policy.memory_size
    assert needs["actions"] == f"discrete:2,discrete:2,discrete:2,continuous:{size}"
    assert needs["obs"] == f"the observation (3), then the skill (1), then the memory ({size})"
    memory, keys = np.zeros((200, size)), []
    for _ in range(STEPS):
        obs = np.hstack([np.zeros((200, 3)), -np.ones((200, 1)), memory])
        output = answers(session, obs=obs, state_ins=np.ones(200))["output"]
        assert output.shape[1] == 6 + 2 * size
        keys.append(output[:, :6].reshape(200, 3, 2).argmax(2))
        memory = output[:, 6 : 6 + size].clip(-1, 1)
    assert repeats(keys) == pytest.approx(0.9, abs=0.02)


def test_a_flow_plays_a_chunk_before_it_looks_again_and_all_of_it_after_a_stall():
    policy, _ = random_policies("flow", kinds.KINDS["continuous"](np.random.default_rng(0)))

    def steps_left(min_progress):
        timing = policy.network.Description(4, 2, min_progress)
        bot, memory, left = (
            replace(policy, network=replace(policy.network, timing=timing)),
            None,
            [],
        )
        for _ in range(40):
            _, memory = bot.respond(np.zeros(4, "f"), None, None, memory)
            left.append(memory[0, 0])
        return left

    assert steps_left(0.0) == [1, 0] * 20
    assert steps_left(0.01)[:4] == [1, 0, 1, 0]
    assert set(steps_left(0.01)[-4:]) == {0, 1, 2, 3}


def test_normal_noise_becomes_exponential():
    noise = np.linspace(-4, 4, 33)
    assert np.exp(-exponential_from_normal(noise, np)) == pytest.approx(ndtr(noise), abs=2e-4)


def test_the_command_says_when_a_model_lacks_its_memory(cli, tmp_path):
    folder = Path(__file__).parent / "runs/version-6"
    plain = cli("export", folder, "--out", tmp_path / "plain.onnx")
    assert "--stateful" in plain.err
    assert cli("export", folder, "--stateful", "--out", tmp_path / "bot.onnx").err == ""
    ports = onnxruntime.InferenceSession(tmp_path / "bot.onnx").get_inputs()
    assert [port.name for port in ports] == ["observation", "memory", "noise", "skill"]
