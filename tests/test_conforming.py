"""New logs, put into the spaces of older ones."""

import kinds
import numpy as np
import pyarrow as pa
import pytest

import unbraid
from unbraid.data.conforming import conform_to_run


def like(old, new):
    return conform_to_run(
        new, old.observation_space, old.action_space, old.normaliser, old.action_names
    )


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_a_log_is_unchanged_by_its_own_spaces(kind):
    data = kinds.KINDS[kind](np.random.default_rng(0))
    same, strange = like(data, data)
    assert not strange.any()
    for part in ("states", "encoded_actions", "legal_actions"):
        np.testing.assert_allclose(getattr(same, part)(), getattr(data, part)(), atol=1e-6)


def test_fewer_strings_and_another_order_and_case_change_nothing():
    table = kinds.table(np.random.default_rng(0))
    old = unbraid.read(table)
    rows = np.flatnonzero(
        (np.array(table["ground"]) != "ice") & (np.array(table["action"]) != "brake")
    )
    part = table.take(rows).select(table.column_names[::-1]).append_column("more", [rows * 0.5])
    new, _ = like(
        old, unbraid.read(part.rename_columns([each.upper() for each in part.column_names]))
    )
    np.testing.assert_allclose(new.states(), old.states(rows), atol=1e-5)
    assert np.array_equal(new.encoded_actions(), old.encoded_actions(rows))
    assert "lacked them: MORE" in new.notes[-1]


def test_continuous_columns_with_whole_values_stay_continuous():
    old, new = (
        unbraid.Trajectories.from_arrays(np.zeros(3), actions, episode_id=[0, 0, 0])
        for actions in ([-2, 0.5, 2], [2, -2, 2])
    )
    assert np.array_equal(like(old, new)[0].encoded_actions(), old.encoded_actions()[[2, 0, 2]])


def test_an_unknown_string_is_named_and_its_steps_are_set_aside():
    table = kinds.table(np.random.default_rng(0))
    actions = pa.array(["jump", *table["action"].to_pylist()[1:]])
    changed = table.drop_columns("action").append_column("action", actions)
    new, strange = like(unbraid.read(table), unbraid.read(changed))
    assert (np.flatnonzero(strange).tolist(), new.action_known[0]) == ([0], False)
    assert "in action: jump" in new.notes[-1]


def pictured(**observations):
    return unbraid.Trajectories.from_arrays(observations, np.arange(6) % 2, episode_id=[0] * 6)


IMAGES = np.random.default_rng(0).integers(0, 256, (6, 32, 40, 3), np.uint8)


def test_cameras_are_matched_by_name_whatever_their_order_and_axes():
    old = pictured(arm=IMAGES, top=IMAGES[::-1], x=np.arange(6.0))
    new = pictured(arm=np.moveaxis(IMAGES, 3, 1), TOP=IMAGES[::-1], X=np.arange(6.0), y=np.ones(6))
    assert not np.array_equal(new.arrays.frames.latest[:], old.arrays.frames.latest[:])
    assert np.array_equal(like(old, new)[0].observations(), old.observations())


def test_real_valued_images_take_the_runs_levels():
    depth = IMAGES[..., :1] * 4.0 + 300
    old, new = pictured(depth=depth), pictured(depth=depth.clip(500, 900), x=np.ones(6))
    expected = old.observation_space.features({"depth": depth.clip(500, 900)})
    assert np.abs(like(old, new)[0].observations() - expected).max() <= 1
    same, _ = like(pictured(top=IMAGES / 255), pictured(top=IMAGES))
    assert np.array_equal(same.arrays.frames.latest[:], IMAGES.reshape(6, -1))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"top": IMAGES[:, :, :32]}, r"shape \(32, 32, 3\), and in the run's logs it had \(32, 40"),
        ({"top": IMAGES, "arm": IMAGES}, "images top, and these have arm, top"),
        ({"x": np.ones(6)}, "images top, and these have none"),
    ],
)
def test_other_images_are_refused(given, message):
    with pytest.raises(unbraid.InputError, match=message):
        like(pictured(top=IMAGES), pictured(**given))


def test_a_run_without_images_passes_over_them():
    old = pictured(x=np.arange(6.0))
    new, _ = like(old, pictured(x=np.arange(6.0), top=IMAGES))
    assert np.array_equal(new.states(), old.states())
    assert new.notes[-1].endswith("fitted without them: top.")


def test_blocks_of_rows_give_what_the_whole_does(monkeypatch):
    table = kinds.table(np.random.default_rng(0))
    old = unbraid.read(table.filter(np.array(table["action"]) != "brake"))
    new = unbraid.read(table.select(table.column_names[::-1]))
    whole, strange = like(old, new)
    monkeypatch.setattr("unbraid.data.stores.array_store.BLOCK_BYTES", 256)
    blocked, again = like(old, new)
    assert (blocked.notes, again.tolist()) == (whole.notes, strange.tolist())
    assert strange.any()
    assert np.array_equal(blocked.observations(), whole.observations())
    assert np.array_equal(blocked.encoded_actions(), whole.encoded_actions())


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
