"""Angles that wrap: which columns are taken for one, and what policies and exports make of them."""

import json

import numpy as np
import onnxruntime
import pytest
from image_policies import untrained_on_images
from kinds import untrained

import unbraid
from unbraid.data import angle_detection
from unbraid.data.actions import encode_single_action
from unbraid.data.conforming import conform_to_run
from unbraid.export.engine_actions import controls_of
from unbraid.export.godot import godot_model
from unbraid.export.onnx_model import onnx_model
from unbraid.export.unity import unity_model
from unbraid.policy.ensembles import Blend

pytestmark = pytest.mark.blank_figures

EPISODES, LENGTH = 24, 50
SHAPE = EPISODES, LENGTH
TURN = 2 * np.pi
CONVENTIONS = [(-np.pi, TURN), (0, TURN), (-180, 360), (0, 360)]
SMALL = {"hidden": (32, 32), "batch_size": 64, "learning_rate": 0.01}
QUICK = {"progress": False, "learner": "bc", "steps": 400, "settings": SMALL}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def wrapped(radians, low=-np.pi, turn=TURN):
    return (radians * turn / TURN - low) % turn + low


def apart(first, second, turn=TURN):
    """In radians, the shorter way round."""
    return np.abs(wrapped((np.float64(first) - second) * TURN / turn))


def wandering(rng, step=0.2):
    return rng.uniform(0, TURN, (EPISODES, 1)) + rng.normal(0, step, SHAPE).cumsum(1)


def pointing_down(rng):
    return wrapped(rng.normal(np.pi, 0.02, SHAPE))


def held(rng, values):
    """Each is kept for five steps."""
    return np.repeat(rng.choice(values, (EPISODES, LENGTH // 5)), 5, axis=1)


def log(observations, actions, **options):
    """From lists of columns, each [episode, step]."""
    tables = (np.float32(np.stack(each, -1)) for each in (observations, actions))
    return unbraid.Trajectories.from_arrays(
        *(each.reshape(-1, each.shape[-1]) for each in tables),
        episode_id=np.repeat(np.arange(EPISODES), LENGTH),
        **options,
    )


def detected(column):
    data = log([column], [column], action_kind="continuous")
    return [len(space.angles) for space in (data.observation_space, data.action_space)]


def on_one_side(rng):
    return np.where(np.arange(EPISODES) % 2, 1, -1)[:, None] * (np.pi - rng.uniform(0, 0.03, SHAPE))


def aiming(rng):
    """It follows a target, and now and then takes another."""
    leaps = (rng.random(SHAPE) < 0.05) * rng.uniform(0, TURN, SHAPE)
    return wrapped(wandering(rng) + leaps.cumsum(1))


def timer(period, tick):
    return (np.arange(EPISODES * LENGTH) % period * tick).reshape(SHAPE)


ANGLES = {
    "wandering": lambda rng: wrapped(wandering(rng)),
    "slow": lambda rng: wrapped(wandering(rng, 0.08)),
    "pointing down": pointing_down,
    "two decimals": lambda rng: pointing_down(rng).round(2),
    "each episode on one side": on_one_side,
    "exactly at either end": lambda rng: rng.choice([-np.pi, np.pi], SHAPE),
    "a wheel": lambda rng: wrapped(rng.uniform(0.2, 0.4, SHAPE).cumsum(1), 0),
    "aiming": aiming,
    "whole degrees": lambda rng: np.floor(wrapped(wandering(rng), 0, 360)),
    "compass points": lambda rng: 45 * rng.integers(-1, 2, SHAPE).cumsum(1) % 360,
}
OTHERS = {
    "bang-bang at 1": lambda rng: held(rng, [-1.0, 1.0]),
    "bang-bang at 3": lambda rng: held(rng, [-3.0, 3.0]),
    "bang-bang at 3.1": lambda rng: held(rng, [-3.1, 3.1]),
    "bang-bang at 180": lambda rng: held(rng, [-180.0, 180.0]),
    "noisy bang-bang": lambda rng: held(rng, [-3.0, 3.0]) + rng.normal(0, 0.03, SHAPE),
    "saturating": lambda rng: 3 * np.tanh(held(rng, [-3.0, 3.0]) + rng.normal(0, 1, SHAPE)),
    "clipped": lambda rng: (held(rng, [-3.0, 3.0]) + rng.normal(0, 0.3, SHAPE)).clip(-3, 3),
    "turning keys": lambda rng: held(rng, [-np.pi, 0, np.pi]),
    "torques": lambda rng: rng.normal(0, 3, SHAPE).clip(-2, 2),
    "uniform to 3": lambda rng: rng.uniform(-3, 3, SHAPE),
    "uniform to pi": lambda rng: rng.uniform(-np.pi, np.pi, SHAPE),
    "uniform and held": lambda rng: held(rng, rng.uniform(-np.pi, np.pi, 1000)),
    "a joint that swings": lambda rng: 3.13 * np.sin(wandering(rng)),
    "a counter to 6": lambda _: timer(7, 1),
    "a counter to 359": lambda _: timer(360, 1),
    "a timer": lambda _: timer(63, 0.1),
    "a cooldown": lambda _: np.maximum(6.2 - timer(90, 0.1), 0),
    "a screen of 320 pixels": lambda rng: wrapped(wandering(rng), 0, 320),
    "a side for each team": lambda rng: 3 * np.sign(on_one_side(rng)) + rng.normal(0, 0.01, SHAPE),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", [*ANGLES, *OTHERS])
def test_only_angles_are_detected(name, seed):
    column = (ANGLES | OTHERS)[name](np.random.default_rng(seed))
    assert detected(column) == [int(name in ANGLES)] * 2


def test_a_jump_between_episodes_is_no_crossing():
    sweep = np.linspace(-np.pi, np.pi, LENGTH) * np.linspace(0.98, 1, EPISODES)[:, None]
    assert detected(sweep) == [0, 0]


def test_rows_without_an_action_do_not_count_as_jumps(rng):
    heading = wrapped(wandering(rng))
    sparse = np.where(np.arange(LENGTH) % 4 == 3, np.nan, heading)
    assert log([heading], [sparse], missing_action="nan").action_space.angles


def test_a_long_log_is_sampled_but_every_value_must_lie_within_the_turn(rng, monkeypatch):
    monkeypatch.setattr(angle_detection, "BLOCKS", 2)
    monkeypatch.setattr(angle_detection, "BLOCK_ROWS", 100)
    roll = pointing_down(rng)
    assert detected(roll) == [1, 1]
    roll[EPISODES // 2, 7] = 5
    assert detected(roll) == [0, 0]


def test_real_logs_have_the_angles_that_their_authors_describe(real_files):
    pusht = unbraid.read(real_files / "pusht-human.npz")
    assert [(each.column, each.low) for each in pusht.observation_space.angles] == [(4, 0)]
    dunk = unbraid.read(real_files / "dunk-city").observation_space.angles
    assert len(dunk) == 17
    assert all(each.name.endswith("_angle") for each in dunk)
    for name in ("pendulum-d3rlpy1.h5", "pendulum-random-d3rlpy1.h5", "reach-robomimic.hdf5"):
        data = unbraid.read(real_files / name)
        assert not (data.observation_space.angles or data.action_space.angles)


def mixed(rng, low=-np.pi, turn=TURN, **options):
    """A button, an angle that goes all round, a plain number, and an angle that keeps to an arc."""
    heading, roll = wandering(rng, 0.1), low * TURN / turn + 0.3 * np.sin(wandering(rng, 0.1))
    columns = [wrapped(heading, low, turn), np.sin(wandering(rng, 0.1)), wrapped(roll, low, turn)]
    return log(columns, [held(rng, [0, 1]), *columns], **options), np.stack(columns, -1)


@pytest.mark.parametrize(("low", "turn"), CONVENTIONS)
def test_states_and_actions_are_continuous_and_decode_to_what_was_recorded(rng, low, turn):
    data, columns = mixed(rng, low, turn, history=2)
    space, encoded = data.action_space, data.encoded_actions()
    for table in (data.states(), encoded[:, 1:]):
        assert np.abs(np.diff(table.reshape(*SHAPE, -1), axis=1)).max() < 0.8
    assert (data.state_size, encoded.shape[1]) == (8, 5)
    decoded = space.decode(encoded)
    np.testing.assert_allclose(decoded[:, 1:], columns.reshape(-1, 3), atol=1e-4)
    np.testing.assert_allclose(encode_single_action(space, decoded[7]), encoded[7], atol=1e-4)
    assert "observation 0 (" in data.notes[-1]
    assert "action 3 (" in data.notes[-1]


def test_plus_and_minus_pi_are_the_same_angle(rng):
    roll = np.pi * np.sign(on_one_side(rng))
    data = log([roll, rng.normal(size=SHAPE)], [roll])
    assert not data.states()[:, 0].any()
    assert not data.encoded_actions().any()


def test_detection_can_be_switched_off_and_leaves_the_fingerprint_alone():
    data, plain = (mixed(np.random.default_rng(0), angles=each)[0] for each in (True, False))
    assert (plain.state_size, len(plain.action_space.columns)) == (3, 4)
    assert not any("angle" in note for note in plain.notes)
    assert data.fingerprint == plain.fingerprint


def answers(model, **inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = session.run(None, {name: np.float32(each) for name, each in inputs.items()})
    return dict(zip((each.name for each in session.get_outputs()), found, strict=True))


def around_the_wrap(rng, low, turn, *shape):
    """Some lie beyond the recorded range, as where a game does not wrap its angle."""
    seen = rng.normal(0, 0.3, (400, *shape, 3))
    seen[..., 0] = rng.uniform(low - turn, low + 2 * turn, seen.shape[:-1])
    seen[..., 2] = wrapped(low * TURN / turn + seen[..., 2], low, turn)
    return np.float32(seen)


@pytest.mark.parametrize(("low", "turn"), CONVENTIONS)
def test_onnx_agrees_with_numpy_across_the_wrap(rng, low, turn):
    data, _ = mixed(rng, low, turn, history=2)
    policy = Blend.of([untrained(data, rng), untrained(data, rng)], {0: 1, 1: 2})
    seen, model = around_the_wrap(rng, low, turn, 2), onnx_model(policy, None)
    ours, theirs = policy.act(seen), answers(model, observation=seen)["action"]
    np.testing.assert_allclose(theirs[:, ::2], ours[:, ::2], atol=1e-4)
    assert apart(theirs[:, 1::2], ours[:, 1::2], turn).max() < 1e-3
    for angles in (ours[:, 1::2], theirs[:, 1::2]):
        assert np.float32(low) <= angles.min() < low + turn / 20
        assert np.float32(low + turn) >= angles.max() > low + turn * 19 / 20
    legend = json.loads({each.key: each.value for each in model.metadata_props}["action"])
    assert legend[3:] == [{"name": "action 3", "low": low, "high": low + turn}]


def test_engines_take_and_give_angles_as_they_were_recorded(rng):
    data, columns = mixed(rng)
    policy, seen = untrained(data, rng), around_the_wrap(rng, -np.pi, TURN)
    model = unity_model(policy, controls_of(data.action_space, None, None, None), None)
    found = answers(model, obs_0=seen, action_masks=np.ones((len(seen), 2)))
    assert apart(found["deterministic_continuous_actions"], policy.act(seen)[:, 1:]).max() < 1e-3
    assert np.abs(found["continuous_actions"]).max() <= np.float32(np.pi)

    data = log(list(np.moveaxis(columns, -1, 0)), [rng.uniform(-1, 1, SHAPE)])
    policy = untrained(data, rng)
    model = godot_model(policy, controls_of(data.action_space, None, None, None))
    found = answers(model, obs=seen, state_ins=np.zeros(len(seen)))
    np.testing.assert_allclose(found["output"], policy.act(seen), atol=1e-4)


def with_camera(rng):
    steps = EPISODES * LENGTH
    seen = {
        "camera": rng.integers(0, 256, (steps, 36, 36), np.uint8),
        "heading": wrapped(wandering(rng)).reshape(steps, 1),
    }
    episodes = np.arange(steps) // LENGTH
    return unbraid.Trajectories.from_arrays(seen, seen["heading"], episode_id=episodes), seen


def test_an_angle_beside_an_image_is_exported_as_an_angle(rng):
    data, seen = with_camera(rng)
    policy, camera, heading = (
        untrained_on_images(data, rng),
        seen["camera"][:20],
        seen["heading"][:20],
    )
    acted = policy.act({"camera": camera, "heading": heading})
    found = answers(onnx_model(policy, None), observation=heading + TURN, image_0=camera)
    assert apart(found["action"], acted).max() < 1e-3


def test_new_data_is_encoded_with_the_runs_angles(rng):
    data, columns = mixed(rng)
    plain, _ = mixed(np.random.default_rng(0), angles=False)
    assert np.array_equal(plain.arrays.numbers.latest[:], np.float32(columns).reshape(-1, 3))
    for new, run in ((plain, data), (data, plain)):
        found, _ = conform_to_run(new, run.observation_space, run.action_space, run.normaliser)
        np.testing.assert_allclose(found.encoded_actions(), run.encoded_actions(), atol=1e-4)
        np.testing.assert_array_equal(found.states(), run.states())
        assert not any("angle" in note for note in found.notes)


def test_a_gripper_that_points_down_is_one_style_and_its_policy_points_down(rng, tmp_path):
    places, roll = rng.normal(size=SHAPE), wrapped(rng.normal(np.pi, 0.02, (EPISODES, LENGTH + 1)))
    moves = rng.normal(-0.1 * places, 0.01)
    data = log([places, roll[:, :-1]], [moves, roll[:, 1:]])
    unbraid.fit(data, out=tmp_path / "run", **QUICK)
    run = unbraid.load(tmp_path / "run")
    assert run.styles.count == 1
    rolls = run.policy(0).act(data.arrays.numbers.latest[:])[:, 1]
    assert np.pi - 0.1 < np.abs(rolls).min() <= np.abs(rolls).max() <= np.float32(np.pi)


def turning(rng, start=None, **options):
    """Odd episodes command a heading to the left of their own, and even ones to the right."""
    heading = wandering(rng) if start is None else start + rng.normal(0, 0.05, SHAPE)
    sides = np.where(np.arange(EPISODES) % 2, 0.5, -0.5)[:, None]
    commands = heading + sides + rng.normal(0, 0.05, SHAPE)
    return log([wrapped(heading, 0, 360)], [wrapped(commands, 0, 360)], **options)


@pytest.mark.training(steps=60)
def test_policies_turn_through_the_wrap_and_label_episodes_that_never_cross_it(rng):
    run = unbraid.fit(turning(rng), styles=2, **QUICK)
    right, left = run.styles.labels[:2].tolist()
    assert run.styles.labels.tolist() == [right, left] * (EPISODES // 2) != [right] * EPISODES
    headings = np.arange(0.0, 360, 5)[:, None]
    assert apart(run.policy(left).act(headings), headings + np.degrees(0.5), 360).max() < 0.15

    new = turning(rng, start=2.0)
    assert not new.observation_space.angles
    assert run.label(new, progress=False).labels.tolist() == run.styles.labels.tolist()


@pytest.mark.unassessed
def test_the_flag_turns_detection_off_and_reused_styles_keep_it_off(rng, tmp_path, cli):
    path, roll = tmp_path / "log.npz", pointing_down(rng).reshape(-1, 1)
    np.savez(path, observations=roll, actions=roll, episode_id=np.arange(roll.size) // LENGTH)
    assert "angles that wrap" in cli("inspect", path).out
    cli("cluster", path, "--styles", 1, "--no-angles", "--out", tmp_path / "plain")
    reuse = (
        "--styles-from",
        tmp_path / "plain",
        "--learner",
        "bc",
        "--steps",
        10,
        "--set",
        "hidden=32,32",
    )
    cli("fit", path, *reuse, "--out", tmp_path / "again")
    styles = unbraid.load(tmp_path / "plain").styles
    again = unbraid.fit(
        path, styles=styles, **QUICK | {"steps": 10, "settings": {"hidden": (32, 32)}}
    )
    for run in (unbraid.load(tmp_path / "again"), again):
        assert not (run.manifest.observation_space.angles or run.manifest.action_space.angles)
