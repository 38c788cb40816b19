from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

from unbraid import TrainingError, Trajectories
from unbraid.storage.checkpoint import Checkpoint
from unbraid.training import devices, feeds
from unbraid.training.budget import default_steps, minimums_for, steps_for_epochs
from unbraid.training.checkpoints import StageProgress, saving_to
from unbraid.training.early_stopping import HELD_OUT_LOSS, shortened
from unbraid.training.loop import MAP_ROWS, Stage, batched_map, train
from unbraid.training.monitor import Monitor


def add_batch(state, batch, tick):
    return state + batch.sum(), batch.mean()


def total(rows, draws, steps, seed=0):
    stage = Stage("adding", steps, 4, seed)
    return float(train(stage, add_batch, jnp.zeros(()), rows, draws, Monitor()))


@pytest.fixture(params=["host", "device"])
def feed(request, monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: request.param == "device")


def test_a_stage_takes_exactly_its_steps_on_the_samplers_rows(feed):
    assert total(np.array([7.0, 1.0]), np.array([1]), 301) == 301 * 4


def test_the_seed_decides_the_batches(feed):
    rows, draws = np.arange(100.0), np.arange(100)
    assert total(rows, draws, 20) == total(rows, draws, 20) != total(rows, draws, 20, seed=1)


def test_rows_that_fit_on_an_accelerator_are_sampled_there(monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    monkeypatch.setattr(feeds, "sample_rows", None)
    rows, draws = np.array([0.0, 1.0]), np.array([0, 1, 1, 1])
    assert total(rows, draws, 1000) == pytest.approx(3000, abs=100)
    monkeypatch.setattr(devices, "UNKNOWN_MEMORY", 100)
    with pytest.raises(TypeError, match="NoneType"):  # Larger rows go through the host's sampler.
        total(rows, draws, 1000)


def curve(losses):
    return [{"step": 250 * (at + 1), HELD_OUT_LOSS: loss} for at, loss in enumerate(losses)]


def test_a_stage_is_shortened_once_half_of_its_steps_have_gained_nothing():
    assert shortened(9000, curve([3, 2, 1, 1, 1])) == 9000
    assert shortened(9000, curve([3, 2, 1, 1, 1, 0.995])) == 2250
    assert shortened(9000, curve([3, 2, 1, 1, 1, 0.995, 0])) == 2250
    assert shortened(2000, curve([3, 2, 1, 1, 1, 0.995])) == 2000
    assert shortened(9000, curve([1, 1, 1])) == shortened(9000, [{"step": 5000}]) == 9000


def test_a_settled_stage_anneals_and_ends_and_is_not_run_again(tmp_path):
    def trained(start):
        stage, rows = Stage("settling", 10**6, 4, 0), np.zeros(1, int)
        arguments = stage, last_progress, jnp.full(2, start), rows, rows, Monitor()
        return train(*arguments, metrics=lambda _: {HELD_OUT_LOSS: 1.0}).tolist()

    Checkpoint(tmp_path).folder.mkdir()
    with saving_to(Checkpoint(tmp_path)):
        assert trained(0.0) == trained(7.0) == pytest.approx([1500, 1], rel=1e-3)


def last_progress(state, batch, context):
    return jnp.array([state[0] + 1, context.progress]), jnp.zeros(())


@pytest.mark.training(steps=None)
def test_default_steps_follow_the_log_and_not_a_large_batch():
    assert [steps_for_epochs(2560, 10, size, 1, 999) for size in (128, 256, 4096)] == [
        200,
        100,
        100,
    ]
    for columns, expected in ((20, 800), (2000, 100)):
        rows = np.random.default_rng(0).normal(size=(50, columns))
        with minimums_for(Trajectories.from_arrays(rows, rows[:, 0], episode_id=np.zeros(50))):
            assert default_steps(1, 800) == expected


def test_a_loss_that_is_not_finite_stops_training_at_once():
    with pytest.raises(TrainingError, match="'adding' became inf between steps 0 and 250"):
        total(np.array([np.inf]), np.array([0]), 10**6)


def test_a_batched_map_covers_a_last_partial_block():
    rows = np.arange(MAP_ROWS + 3)
    assert np.array_equal(batched_map(lambda block: 2 * block, rows), 2 * rows)


def test_a_stage_starts_again_if_another_release_wrote_its_checkpoint(tmp_path):
    Checkpoint(tmp_path).folder.mkdir()
    with saving_to(Checkpoint(tmp_path)):
        StageProgress("stage", 0, Monitor()).save(np.zeros(2), force=True)
        assert StageProgress("stage", 0, Monitor()).restore(np.ones(3)).tolist() == [1, 1, 1]


def test_a_failure_stops_the_jobs_that_run_beside_it():
    endless = partial(total, np.zeros(1), np.zeros(1, int), 10**9)
    with pytest.raises(TrainingError):
        devices.run_in_threads(partial(total, np.array([np.inf]), np.zeros(1, int), 1), endless)
