"""New logs, put into the spaces of older ones."""

import kinds
import numpy as np
import pyarrow as pa
import pytest

import unbraid
from unbraid.data.conforming import conformed


def like(old, new):
    return conformed(new, old.observation_space, old.action_space, old.normaliser, old.action_names)


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_a_log_is_unchanged_by_its_own_spaces(kind):
    data = kinds.KINDS[kind](np.random.default_rng(0))
    same, strange = like(data, data)
    assert not strange.any()
    for part in ("standard_observations", "encoded_actions", "legal_actions"):
        np.testing.assert_allclose(getattr(same, part)(), getattr(data, part)(), atol=1e-6)


def test_fewer_words_and_another_order_and_case_change_nothing():
    table = kinds.table(np.random.default_rng(0))
    old = unbraid.read(table)
    rows = np.flatnonzero(
        (np.array(table["ground"]) != "ice") & (np.array(table["action"]) != "brake")
    )
    part = table.take(rows).select(table.column_names[::-1]).append_column("more", [rows * 0.5])
    new, _ = like(
        old, unbraid.read(part.rename_columns([each.upper() for each in part.column_names]))
    )
    np.testing.assert_allclose(
        new.standard_observations(), old.standard_observations(rows), atol=1e-5
    )
    assert np.array_equal(new.encoded_actions(), old.encoded_actions(rows))
    assert "lacked them: MORE" in new.notes[-1]


def test_amounts_that_happen_to_be_whole_stay_amounts():
    old, new = (
        unbraid.Trajectories.from_arrays(np.zeros(3), actions, episode_id=[0, 0, 0])
        for actions in ([-2, 0.5, 2], [2, -2, 2])
    )
    assert np.array_equal(like(old, new)[0].encoded_actions(), old.encoded_actions()[[2, 0, 2]])


def test_a_word_that_is_new_is_named_and_its_steps_are_set_aside():
    table = kinds.table(np.random.default_rng(0))
    actions = pa.array(["jump", *table["action"].to_pylist()[1:]])
    changed = table.drop_columns("action").append_column("action", actions)
    new, strange = like(unbraid.read(table), unbraid.read(changed))
    assert (np.flatnonzero(strange).tolist(), new.acted[0]) == ([0], False)
    assert "in action: jump" in new.notes[-1]


def test_a_column_that_is_missing_is_named():
    table = kinds.table(np.random.default_rng(0))
    with pytest.raises(unbraid.InputError, match="had the observations km/h"):
        like(unbraid.read(table), unbraid.read(table.rename_columns({"km/h": "mph"})))


def test_one_hot_columns_are_matched_by_name():
    ids = np.arange(12) % 3
    flags = {f"action_{name}": (ids == at) * 1 for at, name in enumerate(("left", "up", "right"))}
    table = pa.table({"episode": ids * 0, "x": ids * 0.5, **flags})
    old, new = unbraid.read(table), unbraid.read(table.select(table.column_names[::-1]))
    assert not np.array_equal(new.encoded_actions(), old.encoded_actions())
    assert np.array_equal(like(old, new)[0].encoded_actions(), old.encoded_actions())
