"""The user's names for styles, and for the columns of arrays."""

import json
import shutil
from pathlib import Path

import numpy as np
import players
import pytest

import unbraid

TABLES = ("episodes.csv", "segments.csv", "groups.csv")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_name_works_wherever_a_number_does(cli, grouped):
    said = cli("name", "run", "0=Big push", "1==a,b")
    assert said.out.splitlines() == ["style 0 (Big push)", "style 1 (=a,b)"]
    run = unbraid.load("run")
    assert run.policy(" big  PUSH") is run.policy(0)
    blends = run.blend({"=a,b": 3, 0: 1}), run.blend({1: 3, 0: 1})
    assert len({blend.act([0, 0]).item() for blend in blends}) == 1
    for at, pair in enumerate([("=a,b", "1"), ("big push=1,=a,b=3", "0=1,1=3")]):
        files = [Path(f"{at}{side}.onnx") for side in "ab"]
        for style, file in zip(pair, files, strict=True):
            assert cli("export", "run", f"--style={style}", "--out", file).code == 0
        assert files[0].read_bytes() == files[1].read_bytes()
    assert cli("select", "run", "--style", "big push", "--out", "kept-v0").code == 0
    assert unbraid.read("kept-v0").episodes == 12
    assert [each["name"] for each in run.evaluate(progress=False)["styles"]] == ["Big push", "=a,b"]
    assert "style 0 (Big push): " in cli("label", "run", "log.csv", "--out", "new.csv").out
    for table in (*(f"run/{each}" for each in TABLES), "new.csv"):
        assert players.read(table)["style_name"][3:5] == ["Big push", "'=a,b"]
    assert "or a name (Big push" in cli("export", "run", "--style", "pus", "--out", "c.onnx").err


def test_names_are_swapped_and_removed(cli, grouped):
    before, run = contents("run"), unbraid.load("run")
    run.name({0: "a", 1: "b"})
    cli("name", "run", "a=b", "b=a")
    assert (run.styles.names, unbraid.load("run").styles.names) == (("a", "b"), ("b", "a"))
    cli("name", "run", "0=", "a=")
    assert contents("run") == before


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("hunter", "needs K=NAME"),
        ("0=a 2=b", "There is no style 2"),
        ("0=a 0=b", "given twice"),
        ("0=a 1=A", "would both be named"),
        ("0=1", "it is a number"),
        ("0=Best", "already names a policy"),
        ("0=a\x1b[0m", "control character"),
    ],
)
def test_a_bad_name_changes_nothing(cli, grouped, names, cause):
    before, said = contents("run"), cli("name", "run", *names.split())
    assert (said.code, contents("run")) == (2, before)
    assert cause in said.err


def test_naming_keeps_the_users_edits(cli, grouped):
    table = {key: values[::-1] for key, values in players.read("run/episodes.csv").items()}
    players.write("run/episodes.csv", table | {"remark": ["é, ok"] * 18})
    players.write("run/groups.csv", players.read("run/groups.csv"), delimiter=";")
    groups = Path("run/groups.csv").read_bytes()
    assert "groups.csv is no longer laid out" in cli("name", "run", "1=pull").err
    named = players.read("run/episodes.csv")
    assert named.pop("style_name")[:3] == ["pull", "pull", ""]
    assert named == table | {"remark": ["é, ok"] * 18}
    assert Path("run/groups.csv").read_bytes() == groups


def test_an_old_run_is_named_and_keeps_its_version(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "runs/version-1", tmp_path / "run")
    unbraid.load(folder).name({1: "old"})
    run = unbraid.load(folder)
    assert run.policy("old") is run.policy(1)
    assert json.loads((folder / "manifest.json").read_bytes())["format_version"] == 1


def test_an_arrays_columns_are_named(cli, arrays, tmp_path):
    np.savez(log := tmp_path / "log.npz", **arrays)
    names = {"observations": ["cos", "sin", "speed"], "actions": ["torque"]}
    for data in (
        unbraid.read(log, names=names),
        unbraid.Trajectories.from_arrays(**arrays, names=names),
    ):
        assert data.observation_space.parts[0].column_names() == names["observations"]
        assert data.action_names == ("torque",)
        assert data.fingerprint == unbraid.read(log).fingerprint
    shown = cli("inspect", log, "--names", "obs=cos, sin,speed", "--names", "action=torque").out
    assert "cos, sin, speed" in shown


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("x,y,z", "needs ARRAY=A,B"),
        ("state=x,y,z", "There are: observations, actions"),
        ("observations=x,y", "2 names for observations, which has 3 columns"),
        ("observations=x,y,X", "two observations"),
    ],
)
def test_bad_names_of_columns_exit_2(cli, arrays, tmp_path, names, cause):
    np.savez(tmp_path / "log.npz", **arrays)
    said = cli("inspect", tmp_path / "log.npz", "--names", names)
    assert said.code == 2
    assert cause in said.err
