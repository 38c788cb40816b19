"""Logs of every kind, from reading through to a saved policy's answers."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import synthetic
from scipy.signal import lfilter

import unbraid
from unbraid import Trajectories
from unbraid.evaluation.statistics import adjusted_rand_index

pytestmark = pytest.mark.blank_figures

# One style needs no more than one round of EM.
ONE_ROUND = {"em.n_iter": 1}
EPISODE = np.repeat(np.arange(40), 50)
STEPS = len(EPISODE)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def saved(tmp_path):
    """Fits, and opens the run from its folder again."""

    def fit(data, styles=1, **options):
        settings = {"hidden": (32, 32), "batch_size": 64, "learning_rate": 0.01, "steps": 200}
        unbraid.fit(data, out=tmp_path, styles=styles, settings=settings, progress=False, **options)
        return unbraid.load(tmp_path)

    return fit


def logged(observations, actions, **more):
    return Trajectories.from_arrays(observations, actions, episode_id=EPISODE, **more)


def test_a_policy_takes_a_table_row_with_strings(saved, rng):
    x, ground = rng.normal(size=STEPS), rng.choice(["ice", "sand"], STEPS)
    actions = np.where(ground == "ice", "brake", np.where(x > 0, "left", "right"))
    table = pa.table({"episode": EPISODE, "X": x, "ground": ground, "action": actions})
    policy = saved(unbraid.read(table)).policy(0)
    assert policy.act({"ground": "sand", "x": 1.0, "unused": 3}) == "left"
    assert policy.act([-1.0, "sand"]) == "right"
    assert policy.act({"X": [1, 1], "ground": ["ice", "sand"]}).tolist() == ["brake", "left"]
    assert policy.act([1.0, "ice"], mask=["right"]) == "right"
    with pytest.raises(unbraid.InputError, match="'mud', which the logs never had"):
        policy.act([0.0, "mud"])


def test_dict_observations_and_buttons_beside_a_stick(saved, rng):
    arm, gap = rng.normal(size=(STEPS, 2)), rng.normal(size=STEPS)
    stick = 50 + 10 * arm[:, 0] + rng.normal(0, 1, STEPS)
    actions = np.stack([gap > 0, stick, np.where(arm[:, 1] > 0, -3, 2)], 1)
    data = logged({"robot": {"arm": arm}, "gap": gap}, actions)
    assert data.action_kind == "hybrid"
    policy = saved(data).policy(0)
    action = policy.act({"robot": {"arm": [1, 1]}, "gap": -1})
    assert (action[0], action[1], action[2]) == (0, pytest.approx(60, abs=2), -3)
    with pytest.raises(unbraid.InputError, match="no 'gap'"):
        policy.act({"robot": {"arm": [1, 1]}})


def test_several_buttons_at_once_each_with_its_mask(saved, rng):
    states = rng.normal(size=(STEPS, 2))
    data = logged(states, states > 0)
    policy = saved(data).policy(0)
    assert data.action_kind == "multi-discrete"
    assert policy.act([[1, 1], [-1, 1]]).tolist() == [[1, 1], [0, 1]]
    assert policy.act([1, 1], mask=[1, 1, 1, 0]).tolist() == [1, 0]


def test_a_preferred_action_is_learned_though_it_is_seldom_legal(saved, rng):
    legal = np.ones((STEPS, 4), bool)
    legal[:, 3] = rng.random(STEPS) < 0.2
    actions = np.where(legal[:, 3], 3, rng.choice([0, 2], STEPS, p=[0.8, 0.2]))
    data = logged(
        rng.normal(size=(STEPS, 2)), actions, action_mask=legal, rewards=rng.random(STEPS)
    )
    policy = saved(data).policy("best")
    assert [policy.act([0, 0], mask=mask) for mask in (None, [1, 1, 1, 0], [0, 1, 1, 0])] == [
        3,
        0,
        2,
    ]


@pytest.mark.training(steps=250)
def test_different_masks_are_not_different_styles(rng):
    legal = np.ones((STEPS, 3), bool)
    legal[np.arange(STEPS), EPISODE % 2] = False
    actions = np.where(rng.random(STEPS) < 0.5, 2, 1 - EPISODE % 2)
    data = logged(rng.normal(size=(STEPS, 2)), actions, action_mask=legal)
    assert unbraid.cluster(data, settings=ONE_ROUND, progress=False).count == 1


def test_missing_actions_are_context_and_are_never_cloned(saved, rng):
    states = rng.normal(size=(STEPS, 1))
    cue = np.roll(states[:, 0], 1) > 0
    actions = np.where(cue == (EPISODE % 2 == 0), 5, 9)
    actions[(np.arange(STEPS) % 2 == 0) | (EPISODE == 39)] = -1
    run = saved(logged(states, actions, missing_action=-1, history=2), styles=2)
    assert adjusted_rand_index(np.arange(39) % 2, run.styles.labels[:39], np.full(39, 50)) == 1
    assert run.styles.posterior[39].tolist() == [0.5, 0.5]

    policy = run.policy(run.styles.labels[0])
    player = policy.player()
    assert [player.act([state]) for state in (2, -2, 2, -2)][1:] == [5, 9, 5]
    assert policy.act([[2], [-2]]) == 5
    player.reset()
    assert player.act([2]) == 5
    with pytest.raises(unbraid.InputError, match="player"):
        policy.act([2])


@pytest.mark.training(steps=250)
def test_one_smooth_operator_is_one_style(rng):
    drift = lfilter([0.2], [1, -0.98], rng.normal(size=(60, 300, 2)), axis=1)[:, 100:]
    states = lfilter([0.1], [1, -0.9], drift, axis=1)
    data = synthetic.as_data(states, drift)
    assert unbraid.cluster(data, settings=ONE_ROUND, progress=False).count == 1


def test_a_gripper_and_a_constant_column_do_not_decide_the_styles(saved, rng):
    states = rng.normal(size=(STEPS, 2))
    arm = np.where(EPISODE % 2, 1, -1) * states[:, 0] + rng.normal(0, 0.5, STEPS)
    gripper = np.where((EPISODE < 20) & (np.arange(STEPS) % 50 > 35), 1, -1)
    actions = np.stack([arm.clip(-1, 1), gripper, np.full(STEPS, 0.25)], 1)
    run = saved(logged(states, actions, action_kind="continuous"), styles=2)
    assert adjusted_rand_index(np.arange(40) % 2, run.styles.labels, np.full(40, 50)) == 1
    assert np.isfinite(run.styles.held_out_gain)
    assert run.policy(0).act(states[0], sample=True)[2] == 0.25


def test_episodes_of_one_step_are_clustered_and_learned_from(saved, rng):
    states = rng.normal(size=(300, 1, 2))
    run = saved(synthetic.as_data(states, states[..., 0] > 0, states[..., 1], True), styles=None)
    assert run.policy("best").act([[1, 0], [-1, 0]]).tolist() == [1, 0]


@pytest.mark.training(steps=100)
def test_the_avoiding_dataset_is_clustered_by_route(real_files):
    arrays = dict(np.load(real_files / "avoiding-human.npz"))
    data = Trajectories.from_arrays(
        arrays["observations"], arrays["actions"], episode_id=arrays["episode_id"]
    )
    styles = unbraid.cluster(data, progress=False)
    assert adjusted_rand_index(arrays["episode_mode"], styles.labels, data.lengths) >= 0.95


@pytest.mark.unassessed
@pytest.mark.training(steps=60)
def test_the_examples_run(tmp_path, monkeypatch, capsys):
    example = Path(__file__).parents[1] / "examples" / "log_your_game.py"
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out.splitlines()
    assert {line.split()[-1] for line in printed[-2:]} == {"attack", "flee"}
    unbraid.load(tmp_path / "runs/game").export(0, tmp_path / "bot.onnx")
    command = [sys.executable, example.with_name("play_onnx.py"), tmp_path / "bot.onnx"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == 10
    assert {line.split()[-1] for line in lines} <= {"attack", "flee", "wait"}


def test_label_takes_one_episodes_file_with_a_blank_category_and_an_idle_button(rng, tmp_path):
    def write(name, items, presses):
        rows = zip(rng.normal(size=30), items, rng.normal(size=30), presses, strict=True)
        lines = ["x,item,action_steer,action_fire", *(",".join(map(str, row)) for row in rows)]
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    files = [write(f"{at}.csv", ["", "key"] * 15, [0, 1] * 15) for at in range(6)]
    options = {"styles": 1, "steps": 10, "settings": {"hidden": (8,)}, "progress": False}
    run = unbraid.fit(unbraid.read(files, action_kind="hybrid"), **options)
    assert run.label(write("new.csv", [""] * 30, [0] * 30), progress=False).labels.tolist() == [0]
