import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

import unbraid
from unbraid.clustering.em import EM

pytestmark = pytest.mark.blank_figures

QUICK = ("--styles", 1, "--steps", 50, "--set", "hidden=32,32")


@pytest.fixture
def folder(tmp_path, monkeypatch, arrays):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", **arrays)
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_help_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "unbraid", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "evaluate" in done.stdout
    assert "typer" in done.stderr
    assert "jax" not in done.stderr


def test_every_public_name_exists():
    assert [getattr(unbraid, name).__name__ for name in unbraid.__all__] == unbraid.__all__


def test_generate_then_inspect(cli, folder):
    assert cli("generate", "grid", "--out", "grid.npz", "--episodes", 10).code == 0
    assert sorted(np.load("grid.npz")["episode_label"]) == [0] * 5 + [1] * 5
    shown = json.loads(cli("inspect", "grid.npz", "--json").out)
    assert (shown["episodes"], shown["action_kind"], shown["has_rewards"]) == (10, "discrete", True)
    assert "--action-kind" in cli("inspect", "grid.npz").out
    assert cli("generate", "grid", "--out", "grid.npz").code == 2


def test_fit_then_evaluate(cli, folder):
    fit = cli("fit", "log.npz", "log.npz", "--out", "run", "--env", "Pendulum-v1", *QUICK)
    assert fit.code == 0
    assert "0 (best)" in fit.out
    assert "training policies" in fit.err
    assert len(unbraid.load("run").styles.labels) == 12
    played = json.loads(cli("evaluate", "run", "--episodes", 2, "--json").out)
    assert (played["env"], played["styles"][0]["mean_length"]) == ("Pendulum-v1", 200)


@pytest.mark.unassessed
def test_flags_win_over_set_and_set_over_the_config(cli, folder):
    Path("my.toml").write_text(
        "styles = 1\nsteps = 9\nhidden = [32, 32]\nrank = 2\n[em]\nrounds = 1"
    )
    given = ("--config", "my.toml", "--set", "rank=3", "--set", "steps=8", "--steps", 7)
    assert cli("fit", "log.npz", "--out", "run", "--learner", "bc", *given).code == 0
    manifest = json.loads(Path("run/manifest.json").read_text())
    settings = manifest["learner"]["settings"]
    assert (settings["hidden"], settings["rank"], settings["steps"]) == ([32, 32], 3, 7)
    assert manifest["method"]["settings"]["rounds"] == 1


@pytest.mark.unassessed
def test_cluster_then_fit_on_its_styles(cli, folder):
    assert cli("cluster", "log.npz", "--out", "styles", "--styles", 2).code == 0
    assert cli("fit", "log.npz", "--out", "run", "--styles-from", "styles", *QUICK[2:]).code == 0
    assert Path("run/episodes.csv").read_bytes() == Path("styles/episodes.csv").read_bytes()


def test_a_module_is_imported_only_when_the_command_line_names_it(cli, folder):
    env = "unbraid.envs:Pendulum-v1"
    assert cli("fit", "log.npz", "--out", "run", "--env", env, *QUICK).code == 0
    assert "never decides what is imported" in cli("evaluate", "run").err
    assert cli("evaluate", "run", "--env", env, "--episodes", 1).code == 0


def test_the_run_is_saved_when_the_environment_fails_later(cli, folder, monkeypatch):
    monkeypatch.setattr(
        PendulumEnv, "step", lambda env, _: (env._get_obs(), np.nan, False, False, {})
    )
    with pytest.warns(UserWarning, match="NaN"):
        outcome = cli("fit", "log.npz", "--out", "run", "--env", "Pendulum-v1", *QUICK)
    assert outcome.code == 2
    assert "reward of nan. The run is saved" in outcome.err
    assert unbraid.load("run").styles.count == 1


@pytest.mark.parametrize("steps", [1, 50])
def test_a_loss_that_diverges_stops_clearly_and_writes_nothing(cli, folder, steps):
    outcome = cli(
        "fit", "log.npz", "--out", "run", *QUICK, "--steps", steps, "--set", "learning_rate=1e30"
    )
    assert outcome.code == 1
    assert "Lower the learning rate" in outcome.err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.npz --out run", "absent.npz: no such file"),
        ("short.npz --out run", "short.npz: the lengths differ"),
        ("nan.npz --out run", "nan.npz: rewards is NaN at row 0"),
        ("log.npz wide.npz --out run", "cannot be joined"),
        ("log.npz --out run --styles 7", "only 6 episodes"),
        ("log.npz --out run --styles 0", "number of styles cannot be 0"),
        ("log.npz --out run --set hiden=3", "Did you mean 'hidden'"),
        ("log.npz --out run --set discount=1.5", "discount cannot be"),
        ("log.npz --out run --set temperature=nan", "temperature cannot be"),
        ("log.npz --out run --set hidden", "KEY=VALUE"),
        ("log.npz --out run --config absent.toml", "absent.toml"),
        ("log.npz --out run --learner magic", "Choose from: advantage, bc"),
        ("log.npz --out run --env CartPole-v1", "does not fit the data"),
        ("log.npz --out run --env Nothing-v0", "cannot be made"),
        ("log.npz --out taken", "in use"),
        ("log.npz --out taken --overwrite", "never"),
        ("log.npz --out log.npz", "is a file"),
    ],
)
def test_bad_input_exits_2_before_training(cli, folder, arrays, monkeypatch, arguments, cause):
    np.savez("short.npz", **arrays | {"actions": arrays["actions"][1:]})
    np.savez("nan.npz", **arrays | {"rewards": arrays["rewards"] * np.nan})
    np.savez("wide.npz", **arrays | {"observations": np.zeros((60, 4))})
    Path("taken").mkdir()
    Path("taken/mine.txt").write_text("keep")
    monkeypatch.setattr(EM, "find", lambda *_: pytest.fail("Training began."))
    before = contents(folder)
    outcome = cli("fit", *arguments.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
    assert contents(folder) == before
