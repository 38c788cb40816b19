import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import synthetic

import unbraid
from unbraid.storage.folder import lock_folder, write_files

FORMULA, SCRIPT = "=HYPERLINK(1)", "<script>alert(1)</script>"
QUICK = {"steps": 50, "settings": {"hidden": (32, 32)}, "progress": False}


@pytest.fixture(scope="module")
def data():
    data, _ = synthetic.linear_styles((3, 4))
    data.metadata = {"player": [FORMULA, "-1.5", 'a,"b"\nc', "é", "", "x", "y"]}
    data.notes.append(SCRIPT)
    return data


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return unbraid.fit(data, out=tmp_path_factory.mktemp("runs") / "run", styles=2, **QUICK)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


def test_a_loaded_run_acts_as_the_fitted_one(run):
    loaded, states = unbraid.load(run.path), np.random.default_rng(0).normal(size=(9, 4))
    for style in (0, 1, "best"):
        assert np.array_equal(loaded.policy(style).act(states), run.policy(style).act(states))
    assert np.array_equal(loaded.styles.posterior, run.styles.posterior)
    assert np.array_equal(loaded.policy(0).player().act(states[0]), run.policy(0).act(states[0]))


def test_episodes_csv_has_a_row_per_episode_and_text_stays_text(run, data):
    with (run.path / "episodes.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["episode"] for row in rows] == list("0123456")
    assert [row["style"] for row in rows] == list("1110000")
    assert [float(row["return"]) for row in rows] == pytest.approx(data.returns)
    assert [row["meta_player"] for row in rows[:4]] == [f"'{FORMULA}", "-1.5", 'a,"b"\nc', "é"]


def test_the_report_draws_each_style_and_text_stays_text(run):
    page = (run.path / "report.html").read_text("utf-8")
    assert page.count("Where it goes") == 2
    assert SCRIPT not in page
    assert "&lt;script&gt;" in page


@pytest.mark.blank_figures
def test_the_same_seed_gives_the_same_files_in_one_go_or_two(run, data, tmp_path):
    styles = unbraid.cluster(data, styles=2, progress=False)
    unbraid.fit(data, out=tmp_path, styles=styles, **QUICK)
    for name in ("episodes.csv", "weights.safetensors"):
        assert (tmp_path / name).read_bytes() == (run.path / name).read_bytes()


def test_styles_of_other_data_are_refused(run):
    with pytest.raises(unbraid.InputError, match="other data"):
        unbraid.fit(synthetic.linear_styles((3, 4), seed=1)[0], styles=run.styles)


def test_acting_needs_no_jax(run):
    program = (
        "import sys, unbraid; unbraid.load(sys.argv[1]).policy('best').act([0, 0, 0, 0]);"
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, run.path]).returncode == 0


@pytest.mark.parametrize("observation", [[1, 2, 3], [1, 2, 3, np.nan], "text", 1.0])
def test_a_wrong_observation_is_refused(run, observation):
    with pytest.raises(unbraid.InputError, match="observation"):
        run.policy(0).act(observation)


@pytest.mark.parametrize("name", ["manifest.json", "weights.safetensors"])
def test_a_truncated_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    with pytest.raises(unbraid.InputError, match=f"{name} is damaged"):
        unbraid.load(copy)


def test_a_run_from_a_later_release_asks_for_an_upgrade(copy):
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(unbraid.InputError, match="Upgrade"):
        unbraid.load(copy)


@pytest.mark.unassessed
def test_overwrite_replaces_a_run_and_keeps_the_users_files(copy, data):
    (copy / "mine.txt").write_text("keep")
    unbraid.fit(data, out=copy, styles=1, overwrite=True, **QUICK)
    assert unbraid.load(copy).styles.count == 1
    assert (copy / "mine.txt").read_text() == "keep"


def test_two_runs_cannot_share_a_folder(tmp_path, data):
    with (
        lock_folder(tmp_path / "run", False),
        pytest.raises(unbraid.InputError, match="another run"),
    ):
        unbraid.fit(data, out=tmp_path / "run", overwrite=True)
    assert not list(tmp_path.iterdir())


def test_a_write_that_fails_replaces_nothing(tmp_path):
    (tmp_path / "first").write_text("old")
    with pytest.raises(unbraid.InputError, match="cannot be written"):
        write_files(tmp_path, {"first": b"new", "no/such/folder": b""})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "old"}
