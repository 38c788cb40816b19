"""Flat arrays and d3rlpy 1."""

import numpy as np
import pytest
from writers import hdf5

import unbraid


def test_a_declared_action_kind_wins_over_the_guess(arrays, tmp_path):
    declared = arrays | {"actions": arrays["actions"].round(), "discrete_action": False}
    assert unbraid.read(hdf5(tmp_path / "log.h5", declared)).action_kind == "continuous"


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


def test_gymnasiums_names_for_the_flags_are_known(arrays, tmp_path):
    expected = unbraid.Trajectories.from_arrays(**arrays).fingerprint
    arrays["terminations"], arrays["truncations"] = arrays.pop("terminals"), arrays.pop("timeouts")
    assert unbraid.read(hdf5(tmp_path / "log.h5", arrays)).fingerprint == expected


def test_the_pendulum_files_join(real_files):
    data = unbraid.read(sorted(real_files.glob("pendulum-*")))
    assert (data.episodes, data.action_kind) == (1000, "continuous")
    assert not data.terminated.any()
    assert data.returns.reshape(2, -1).mean(1) == pytest.approx([-180, -1224], rel=0.02)
