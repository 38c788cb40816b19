import errno
import os
import shutil
import signal
import subprocess
import time

import brief
import numpy as np
import pytest
import synthetic

import unbraid
from unbraid.storage.checkpoint import Checkpoint
from unbraid.storage.manifest import CHECKPOINT
from unbraid.training import checkpoints
from unbraid.training.monitor import Monitor

pytestmark = pytest.mark.blank_figures

QUICK = {
    "styles": 1,
    "learner": "bc",
    "steps": 600,
    "settings": {"hidden": (32, 32), "batch_size": 32},
}
FLAGS = ["--styles", "1", "--learner", "bc", "--steps", "600", "--set", "hidden=32,32"]
FLAGS += ["--set", "batch_size=32"]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    data, _ = synthetic.linear_styles((3, 4))
    path = tmp_path_factory.mktemp("logs") / "logs.npz"
    arrays = {"observations": data.observations(), "actions": data.encoded_actions()}
    np.savez(path, **arrays, episode_id=data.per_step(np.arange(7)))
    return path


def fit(logs, out, **changes):
    return unbraid.fit(logs, out=out, progress=False, **QUICK | changes)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def unbroken(logs, tmp_path_factory):
    return fit(logs, tmp_path_factory.mktemp("runs") / "run", resume=True).path


def at_record(monkeypatch, stage, step, act):
    record = Monitor.record

    def watched(self, name, **values):
        record(self, name, **values)
        if (name, values.get("step")) == (stage, step):
            monkeypatch.setattr(Monitor, "record", record)
            act()

    monkeypatch.setattr(Monitor, "record", watched)


@pytest.fixture
def stopped(logs, tmp_path, monkeypatch):
    at_record(monkeypatch, "training policies", 250, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        fit(logs, tmp_path / "run")
    return tmp_path / "run"


def test_a_signal_saves_the_step_that_was_reached(logs, stopped, unbroken, monkeypatch):
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    taken, add = [], checkpoints.StageProgress.add

    def counted(self, steps, loss):
        taken.append((self._stage, steps))
        add(self, steps, loss)

    monkeypatch.setattr(checkpoints.StageProgress, "add", counted)
    fit(logs, stopped, resume=True)
    of_the_verdict = ("finding styles", "fitting embeddings")
    assert [each for each in taken if each[0] not in of_the_verdict] == [
        ("training policies", 250),
        ("training policies", 100),
    ]
    assert contents(stopped) == contents(unbroken)


def test_an_unfinished_run_refuses_changes_and_names_damage(logs, stopped, arrays):
    before = contents(stopped / CHECKPOINT)
    with pytest.raises(unbraid.InputError, match=r"unfinished run.*--resume"):
        fit(logs, stopped)
    with pytest.raises(unbraid.InputError, match=r"unfinished.*--resume"):
        unbraid.load(stopped)
    with pytest.raises(unbraid.InputError, match="steps was 600, and is now 700"):
        fit(logs, stopped, resume=True, steps=700)
    with pytest.raises(unbraid.InputError, match="data has changed"):
        fit(unbraid.Trajectories.from_arrays(**arrays), stopped, resume=True)
    assert contents(stopped / CHECKPOINT) == before

    (path,) = (stopped / CHECKPOINT).glob("training-*")
    path.write_bytes(before[path.name][:-99] + b"\x07" * 9 + before[path.name][-90:])
    with pytest.raises(unbraid.InputError, match=f"{path.name} is damaged"):
        fit(logs, stopped, resume=True)


def test_a_finished_run_is_left_untouched(logs, unbroken, cli):
    def stamps():
        return [path.stat().st_mtime_ns for path in (unbroken, *sorted(unbroken.iterdir()))]

    before = stamps()
    assert cli("fit", logs, "--out", unbroken, *FLAGS, "--resume").code == 0
    refused = cli("fit", logs, "--out", unbroken, *FLAGS, "--resume", "--seed", 1)
    assert (refused.code, stamps()) == (2, before)
    assert "seed was 0, and is now 1" in refused.err


def test_a_full_disk_keeps_the_last_checkpoint(logs, unbroken, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "SAVE_SECONDS", -1)
        patch.setattr(checkpoints, "MAX_SAVING_FRACTION", -1)
        at_record(patch, "training policies", 500, lambda: patch.setattr(os, "fsync", full))
        with pytest.raises(unbraid.InputError, match=r"disk is full.*--resume"):
            fit(logs, tmp_path)
    assert len(list(Checkpoint(tmp_path).folder.glob("*training-*"))) == 1
    fit(logs, tmp_path, resume=True)
    assert contents(tmp_path) == contents(unbroken)


def test_a_killed_overwrite_keeps_the_old_run_and_leaves_no_lock(logs, unbroken, tmp_path):
    out = shutil.copytree(unbroken, tmp_path / "run")
    command = [*brief.COMMAND, "unbraid", "fit", logs, "--out", out, *FLAGS, "--overwrite"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(out.glob(f"{CHECKPOINT}/fitting-*")):
            time.sleep(0.02)
        process.kill()
    assert (out / CHECKPOINT).is_dir()
    assert unbraid.load(out).styles.count == 1
    fit(logs, out, resume=True)
    assert contents(out) == contents(unbroken)


def test_only_a_default_of_an_earlier_release_may_differ(logs, tmp_path, monkeypatch):
    monkeypatch.setattr("unbraid.api.resuming.DEFAULTS", 0)
    monkeypatch.setattr("unbraid.learners.bc.SMALL_NETWORK", ((192,) * 3, 0.002))
    before = contents(fit(logs, tmp_path / "run", settings={}, steps=10).path)
    monkeypatch.undo()
    assert contents(fit(logs, tmp_path / "run", settings={}, steps=10, resume=True).path) == before
    with pytest.raises(unbraid.InputError, match="steps was 10, and is now 20"):
        fit(logs, tmp_path / "run", settings={}, steps=20, resume=True)
    monkeypatch.setattr("unbraid.api.resuming.DEFAULTS", 0)
    fit(logs, tmp_path / "given", steps=10, settings={"hidden": (8,)})
    monkeypatch.undo()
    with pytest.raises(unbraid.InputError, match=r"hidden was \[8\]"):
        fit(logs, tmp_path / "given", settings={}, steps=10, resume=True)


def test_a_run_is_saved_when_its_policies_cannot_be_assessed(logs, tmp_path, monkeypatch):
    def fail(*_):
        raise unbraid.InputError("No score.")

    monkeypatch.setattr("unbraid.api.assessing.with_policies", fail)
    with pytest.raises(unbraid.InputError, match="The run is saved"):
        fit(logs, tmp_path / "run", steps=10)
    assert unbraid.load(tmp_path / "run").improved
