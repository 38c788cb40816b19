import jax.numpy as jnp
import numpy as np
import pytest

from unbraid import TrainingError
from unbraid.storage.checkpoint import Checkpoint
from unbraid.training.checkpoints import StageProgress, saving_to
from unbraid.training.loop import MAP_ROWS, Stage, batched_map, train
from unbraid.training.monitor import Monitor


def add_batch(state, batch, tick):
    return state + batch.sum(), batch.mean()


def total(rows, draws, steps, seed=0):
    stage = Stage("adding", steps, 4, seed)
    return float(train(stage, add_batch, jnp.zeros(()), rows, draws, Monitor()))


def test_a_stage_takes_exactly_its_steps_on_the_samplers_rows():
    assert total(np.array([7.0, 1.0]), np.array([1]), 301) == 301 * 4


def test_the_seed_decides_the_batches():
    rows, draws = np.arange(100.0), np.arange(100)
    assert total(rows, draws, 20) == total(rows, draws, 20) != total(rows, draws, 20, seed=1)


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
