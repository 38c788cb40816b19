"""Every format, on files that the tests write and on real ones."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import writers
from writers import ARRAYS, COLUMNS, FORMATS, TABLE_FORMS, box, hdf5

import unbraid

EXPECTED = unbraid.Trajectories.from_arrays(**ARRAYS)


def assert_is_the_dataset(data):
    assert data.lengths.tolist() == writers.LENGTHS.tolist()
    assert data.terminated.tolist() == writers.ENDED.tolist()
    assert np.array_equal(data.observations(), writers.OBSERVATIONS)
    assert np.array_equal(data.step_rewards(), writers.REWARDS)
    actions = data.action_space.decode(data.encoded_actions())
    np.testing.assert_allclose(actions, writers.ACTIONS, atol=1e-5)
    assert data.fingerprint == EXPECTED.fingerprint


@pytest.mark.parametrize("form", FORMATS | TABLE_FORMS)
def test_every_format_and_form_of_table_gives_the_same_arrays(form, tmp_path):
    assert_is_the_dataset(unbraid.read((FORMATS | TABLE_FORMS)[form](tmp_path / "no-ending")))


@pytest.mark.parametrize(
    "make", [pa.table, pd.DataFrame, lambda each: pd.DataFrame(each).set_index(["episode", "step"])]
)
def test_tables_in_memory_give_the_same_arrays(make):
    assert_is_the_dataset(unbraid.read(make(COLUMNS)))


def test_a_minari_id_is_looked_up(tmp_path, monkeypatch):
    writers.minari(tmp_path / "mine/arm-v0", "hdf5")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert_is_the_dataset(unbraid.read("mine/arm-v0"))


@pytest.mark.parametrize("storage", ["arrow", "parquet"])
def test_a_long_minari_episode_is_read_whole(tmp_path, storage):
    writers.minari_description(tmp_path, box(1), box(1), 40_000)
    zeros = np.zeros(40_000)
    columns = {"actions": zeros[:, None], "rewards": zeros + 1, "terminations": zeros > 0}
    columns["observations"] = np.zeros((40_001, 1))
    writers.minari_table(tmp_path / "data/0", columns, storage)
    data = unbraid.read(tmp_path)
    assert (data.returns.tolist(), data.action_kind) == ([40_000], "continuous")


def test_minaris_nested_spaces_and_masks_are_kept(tmp_path):
    three = {"type": "Discrete", "start": -1, "n": 3}
    seen = {"type": "Dict", "subspaces": {"room": three, "position": box(2)}}
    writers.minari_description(tmp_path, seen, {"type": "Tuple", "subspaces": [three, box(1)]}, 2)
    episode = {
        "observations/room": [1, -1, 1],
        "observations/position": [[1.0, 2], [3, 4], [5, 6]],
        "actions/_index_0": [1, -1],
        "actions/_index_1": [[7.0], [9.0]],
        "rewards": [0.0, 1],
        "terminations": [False, True],
        "infos/action_mask": [[0, 1, 1], [1, 0, 0], [0, 0, 0]],
    }
    hdf5(tmp_path / "data/main_data.hdf5", {f"episode_0/{k}": v for k, v in episode.items()})
    data = unbraid.read(tmp_path)
    assert data.observations().tolist() == [[1, 2, 0, 0, 1], [3, 4, 1, 0, 0]]
    assert data.legal_actions().tolist() == [[False, True], [True, False]]
    button, stick = data.action_space.decode(data.encoded_actions()[0])
    assert (data.action_kind, button, stick.tolist()) == ("hybrid", 1, [7])


def test_actions_beyond_the_declared_bounds_keep_their_values(tmp_path):
    writers.minari_description(tmp_path, box(1), box(1) | {"low": [-1], "high": [1]}, 2)
    episode = {"observations": [[0.0], [1], [2]], "actions": [[-3.0], [2.5]], "rewards": [0.0, 1]}
    episode["terminations"] = [False, True]
    hdf5(tmp_path / "data/main_data.hdf5", {f"episode_0/{k}": v for k, v in episode.items()})
    data = unbraid.read(tmp_path)
    assert data.action_space.decode(data.encoded_actions()).tolist() == [[-3], [2.5]]


def test_a_minari_episode_that_is_missing_is_noticed(tmp_path):
    folder = writers.minari(tmp_path, "arrow") / "data/3"
    folder.rename(folder.with_name("lost"))
    with pytest.raises(unbraid.InputError, match="counts 35 steps, but it holds 32"):
        unbraid.read(tmp_path)


def test_the_operator_and_the_task_are_metadata(tmp_path):
    demos = unbraid.read(writers.robomimic(tmp_path / "demos"))
    assert demos.metadata["operator"][1:4] == ["", "better_operator_1", ""]
    robot = unbraid.read(writers.lerobot(tmp_path / "robot", "v3.0"))
    assert set(robot.metadata["task"]) == {"Lift it"}
    assert [column.name for column in robot.action_space.columns] == ["elbow", "wrist"]
    assert unbraid.read(writers.csv_folder(tmp_path / "games")).metadata["file"][10] == "game10.csv"


def test_dunk_city_has_a_file_per_episode_and_ids_as_actions(tmp_path):
    state = {"global_states": {"match_remain_time": 9.5}, "self_state": {"character_id": 2}}
    for name, actions in (("a/1.json", [0, 51]), ("b/2.json", [3])):
        lines = [json.dumps({"action": action, "state": state}) for action in actions]
        writers.text(tmp_path / name, "\n".join(lines))
    data = unbraid.read(tmp_path)
    assert (data.lengths.tolist(), data.action_kind, data.notes) == ([2, 1], "discrete", [])
    assert data.observation_space.features(state).tolist() == [9.5, 2]
    assert unbraid.read(tmp_path / "a/1.json").episodes == 1


def test_files_that_differ_are_not_joined_and_the_difference_is_named(tmp_path):
    first = writers.csv(tmp_path / "a.csv")
    renamed = writers.csv(tmp_path / "b.csv", [name.replace("obs_2", "z") for name in COLUMNS])
    for sources in ([first, renamed], tmp_path):
        with pytest.raises(unbraid.InputError, match="first has obs_2; only the second has z"):
            unbraid.read(sources)
    narrow = hdf5(tmp_path / "narrow", ARRAYS | {"actions": writers.ACTIONS[:, :1]})
    with pytest.raises(unbraid.InputError, match=r"actions have shapes \(2,\) and \(1,\)"):
        unbraid.read(hdf5(tmp_path / "wide", ARRAYS), narrow)


def test_joined_files_pool_their_strings_and_match_columns_by_name(tmp_path):
    first = writers.text(tmp_path / "a.csv", "episode,x,y,action\n0,1,2,up\n0,3,4,left\n")
    second = writers.text(tmp_path / "b.csv", "Action,Y,X,episode\ndown,6,5,0\n")
    data = unbraid.read(first, second)
    assert data.observations().ravel().tolist() == [1, 2, 3, 4, 5, 6]
    assert data.action_space.decode(data.encoded_actions()).tolist() == ["up", "left", "down"]


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "kind"),
    [
        ("pendulum-d3rlpy1.h5", 500, 99_500, "continuous"),
        ("pendulum-random-d3rlpy1.h5", 500, 99_500, "continuous"),
        ("mario-d3rlpy2.h5", 3, 1348, "discrete"),
        ("pushball-d4rl.hdf5", 10, 20_000, "continuous"),
        ("minari/D4RL/door/human-v2", 25, 6729, "continuous"),
        ("cartpole-imitation.npz", 57, 26_964, "discrete"),
        ("reach-robomimic.hdf5", 50, 2325, "continuous"),
        ("g1-lerobot2", 100, 35_965, "continuous"),
        ("dunk-city", 5, 949, "discrete"),
        ("avoiding-human.npz", 96, 7305, "continuous"),
    ],
)
def test_real_files_have_their_published_counts(cli, real_files, name, episodes, steps, kind):
    shown = json.loads(cli("inspect", real_files / name, "--json").out)
    assert (shown["episodes"], shown["steps"], shown["action_kind"]) == (episodes, steps, kind)
