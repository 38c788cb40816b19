"""Ranking without rewards, and selections for LeRobot and robomimic."""

import json

import h5py
import numpy as np
import pytest
import writers
from test_bots import constant

import unbraid
from unbraid.evaluation.motion_quality import motion_quality, rank_by_quality
from unbraid.export.robomimic import masks_of

pytestmark = pytest.mark.blank_figures


def test_motion_quality_of_a_continuous_and_a_discrete_column():
    places = [0, 1, 2, 3, 0, 0, 0, 3, 5]
    actions = np.array([[-1, 0], [-1, 0], [1, 0], [1, 0], [1, 0], [-1, 1], [1, 0], [-1, 1], [0, 0]])
    data = unbraid.Trajectories.from_arrays(
        np.float32(places),
        {"amount": actions[:, 0] / 2, "choice": actions[:, 1]},
        episode_id=[0, 0, 0, 0, 1, 1, 1, 1, 2],
    )
    found = motion_quality(data, np.arange(3), np.zeros(3, int), [constant(data, [0, 0, 1, 0])])
    unit = (9 / 8) ** 0.5  # An action of 1, over the deviation.
    expected = [
        [4, 2 * unit / 2, 0, (1 - unit**2 + 1) / 2],
        [4, (4 * unit + 1) / 2, 2 / 3, (1 - unit**2 + 0.5) / 2],
        [1, np.nan, np.nan, 1],
    ]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert rank_by_quality(found).tolist() == [1, 3, 2]


def test_a_split_has_a_tenth_to_validate_on_and_no_overlap():
    masks = masks_of("s", [f"demo_{at}" for at in range(30)], 0)
    assert sorted(masks["s_train"] + masks["s_valid"]) == sorted(masks["s"])
    assert len(masks["s_valid"]) == 3
    assert masks_of("s", ["demo_0"], 0)["s_train"] == ["demo_0"]


def clustered(logs, out, **reading):
    unbraid.cluster(
        unbraid.read(logs, **reading), styles=2, method="kmeans", out=out, progress=False
    )
    return unbraid.load(out)


@pytest.mark.unassessed
def test_lerobot_gets_its_own_indices_of_whole_episodes(tmp_path, cli, monkeypatch):
    logs = writers.lerobot(tmp_path / "logs", "v2.1")
    (logs / "data/chunk-000/file-001.parquet").unlink()
    run = clustered(logs, tmp_path / "run", episode_length=3)
    found = [
        json.loads(cli("select", run.path, "--style", k, "--format", "lerobot").out) for k in "01"
    ]
    assert sorted(found[0] + found[1]) == [0, *range(2, 12)]
    data = unbraid.read(logs, episode_length=3)
    owners = np.array([int(each.split("/")[0]) for each in data.episode_ids])
    for style, episodes in enumerate(found):
        for episode in episodes:
            own = owners == episode
            assert np.average(run.styles.labels[own] == style, weights=data.lengths[own]) >= 0.5
    said = cli(
        "select", run.path, "--style", 0, "--format", "robomimic", "--out", tmp_path / "a.h5"
    )
    assert (said.code, "this run read LeRobot" in said.err) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["logs", "run"]


def test_robomimic_gets_masks_in_a_copy(tmp_path):
    logs, out = writers.robomimic(tmp_path / "logs.hdf5"), tmp_path / "kept.hdf5"
    run, before = clustered(logs, tmp_path / "run"), logs.read_bytes()
    wanted = [f"demo_{at}".encode() for at in np.flatnonzero(run.styles.labels == 0)]
    assert run.select(0, out, format="robomimic", progress=False) == len(wanted)
    with h5py.File(out) as file:
        masks = {name: list(each) for name, each in file["mask"].items()}
    assert masks["style_0"] == wanted
    assert sorted(masks["style_0_train"] + masks["style_0_valid"]) == sorted(wanted)
    assert masks["better_operator_1_train"] == [b"demo_2"]
    assert logs.read_bytes() == before
    assert unbraid.read(out).fingerprint == run.styles.fingerprint
    assert "Ranked without rewards" in (run.path / "report.html").read_text()
    for place, cause in ((logs, "exists already"), (None, "--out")):
        with pytest.raises(unbraid.InputError, match=cause):
            run.select(0, place, format="robomimic")
