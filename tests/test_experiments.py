"""The callback, dashboards, and runs over several seeds."""

import json
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unbraid
from unbraid.data.timeline import Timeline
from unbraid.evaluation.statistics import match_styles
from unbraid.extend.contract import two_pushes
from unbraid.report.comparison import over_seeds, seed_groups
from unbraid.storage.metrics import loss_curves

pytestmark = pytest.mark.unassessed

RUNS = Path(__file__).parent / "runs"


def test_styles_are_matched_by_their_shared_steps():
    lengths = np.array([10, 30, 20, 5])
    first = Timeline.of_episodes(lengths, np.eye(3)[[0, 0, 1, 2]])
    other = Timeline.of_steps(lengths, np.eye(2)[np.repeat([0, 1, 0], [15, 25, 25])])
    assert match_styles(first, other) == [(1, 25 / 40), (0, 20 / 40), None]


def test_an_interval_over_seeds_uses_students_t():
    assert over_seeds([1, 2, 3]) == {"mean": 2, "interval": pytest.approx(4.303 / 3**0.5, 1e-3)}
    assert over_seeds([1, None])["mean"] is None


def test_one_seed_twice_is_no_group():
    assert not seed_groups([unbraid.load(RUNS / f"version-{at}") for at in (3, 3, 4, 4)])


def test_the_callback_and_both_dashboards_get_every_record_after_a_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for each in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{each}_DIR", str(tmp_path))
    job = {"styles": 2, "method": "kmeans", "learner": "bc", "steps": 300, "out": tmp_path / "run"}
    job |= {"settings": {"hidden": (16, 16), "batch_size": 32}, "resume": True, "progress": False}

    def interrupt(record):
        if record["stage"] == "training policies":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        unbraid.fit(two_pushes(), callback=interrupt, log="tensorboard", **job)
    heard = []
    run = unbraid.fit(two_pushes(), callback=heard.append, log=["tensorboard", "wandb"], **job)
    assert heard == list(map(json.loads, (run.path / "metrics.jsonl").read_text().splitlines()))
    assert (heard[-1]["stage"], heard[-1]["styles"]) == ("result", 2)
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    for stage, curve in loss_curves(heard).items():
        shown = [(each.step, each.value) for each in events.Scalars(f"{stage}/loss")]
        np.testing.assert_allclose(shown, curve, rtol=1e-6)
    (kept,) = run.path.glob("wandb/offline-run-*/*.wandb")
    assert b"training policies/loss" in kept.read_bytes()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--seeds 0,0", "different whole numbers"),
        ("--seeds 1,-2", "different whole numbers"),
        ("--seeds 0,1 --seed 3", "not both"),
        ("--seeds 0,1", "seed-1 is in use"),
        ("--log mlflow", "tensorboard or wandb"),
    ],
)
def test_refusals_come_before_any_work(tmp_path, cli, flags, cause):
    (tmp_path / "seed-1").mkdir()
    (tmp_path / "seed-1/notes.txt").touch()
    said = cli("fit", "logs.npz", "--out", tmp_path, *flags.split())
    assert (said.code, cause in said.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["seed-1"]
