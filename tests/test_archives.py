"""Flat arrays and d3rlpy 1."""

import h5py
import numpy as np
import pytest

import unbraid


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def test_each_layout_reads_as_the_arrays_do_whatever_its_name(arrays, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays)
    floats = {name: arrays[name].astype(float)[:, None] for name in ("terminals", "timeouts")}
    write_hdf5(tmp_path / "d4rl.data", arrays | floats | {"metadata/algorithm": "sac"})
    d3rlpy = {name: values for name, values in arrays.items() if name != "timeouts"}
    ends = arrays["terminals"] | arrays["timeouts"]
    write_hdf5(tmp_path / "d3.npz", d3rlpy | {"episode_terminals": ends, "discrete_action": False})
    expected = unbraid.Trajectories.from_arrays(**arrays).fingerprint
    assert [unbraid.read(path).fingerprint for path in tmp_path.iterdir()] == [expected] * 3


def test_a_declared_action_kind_wins_over_the_guess(arrays, tmp_path):
    declared = arrays | {"actions": arrays["actions"].round(), "discrete_action": False}
    assert unbraid.read(write_hdf5(tmp_path / "log.h5", declared)).action_kind == "continuous"


def test_per_episode_arrays_are_metadata_and_never_training_data(arrays, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays, episode_label=np.arange(6))
    data = unbraid.read(tmp_path / "log.npz")
    assert data.metadata == {"episode_label": list("012345")}
    assert data.fingerprint == unbraid.Trajectories.from_arrays(**arrays).fingerprint


def test_pickled_arrays_are_never_opened(arrays, tmp_path):
    pickled = np.array([{}] * 60)
    np.savez(tmp_path / "beside.npz", **arrays, infos=pickled)
    assert unbraid.read(tmp_path / "beside.npz").notes == ["Not used: infos."]
    np.savez(tmp_path / "needed.npz", **arrays | {"actions": pickled})
    with pytest.raises(unbraid.InputError, match="pickled"):
        unbraid.read(tmp_path / "needed.npz")


def test_the_pendulum_files_join(real_files):
    data = unbraid.read(sorted(real_files.glob("pendulum-*")))
    assert (data.episodes, data.action_kind) == (1000, "continuous")
    assert not data.terminated.any()
    assert data.returns.reshape(2, -1).mean(1) == pytest.approx([-180, -1224], rel=0.02)
