import kinds
import minari
import numpy as np
import pyarrow as pa
import pytest
from writers import hdf5

import unbraid
from unbraid.data.options import ReadOptions
from unbraid.export.minari import write_minari
from unbraid.io.readers import read_with_log

CHOSEN = np.array([1, 4])
ROWS = np.isin(kinds.EPISODE, CHOSEN)


def written(source, folder, **options):
    """The log, the same as Minari's loader opens it, and as Unbraid does."""
    data, log = read_with_log([source], ReadOptions.of(**options))
    folder.mkdir()
    write_minari(folder, folder.name, log, data.action_space, np.array([[1, 0, 10], [4, 0, 10]]))
    return data, minari.MinariDataset(folder / "data"), unbraid.read(folder)


def test_arrays_keep_their_values_ends_and_final_observations(arrays, tmp_path, monkeypatch):
    following = np.roll(arrays["observations"], -1, 0) + (np.arange(60) % 10 == 9)[:, None]
    np.savez(tmp_path / "log.npz", **arrays, next_observations=following)
    written(tmp_path / "log.npz", tmp_path / "ours-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset("ours-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset.spec.version) == (2, 20, 0)
    for episode, at in zip(dataset, CHOSEN, strict=True):
        rows = at == kinds.EPISODE
        assert np.array_equal(episode.observations[:-1], arrays["observations"][rows])
        assert np.array_equal(episode.observations[-1], following[rows][-1])
        for name, ours in (
            ("actions",) * 2,
            ("rewards",) * 2,
            ("terminations", "terminals"),
            ("truncations", "timeouts"),
        ):
            assert np.array_equal(getattr(episode, name), arrays[ours][rows])
        assert all(map(dataset.action_space.contains, episode.actions))


def test_a_table_keeps_its_strings_its_digits_and_its_metadata(tmp_path):
    table = kinds.table(np.random.default_rng(0))
    _, dataset, again = written(table, tmp_path / "out")
    assert dataset[1].actions == table["action"].to_pylist()[40:50]
    assert dataset[1].observations["ground"][:-1] == table["ground"].to_pylist()[40:50]
    assert dataset[1].observations["km%2Fh"][:-1].tolist() == table["km/h"].to_pylist()[40:50]
    assert (again.metadata["player"], again.metadata["source_episode"]) == (
        ["=1+1", "bo"],
        ["1", "4"],
    )


@pytest.mark.parametrize("kind", ["discrete", "buttons", "one-hot", "hybrid", "masked"])
def test_each_kind_of_action_reads_back_the_same(kind, tmp_path):
    data = kinds.KINDS[kind](np.random.default_rng(0))
    actions = data.action_space.decode(data.encoded_actions())
    masks = {} if data.masks is None else {"action_mask": data.masks}
    np.savez(
        tmp_path / "log.npz",
        obs=data.observations(),
        actions=actions,
        episode_id=kinds.EPISODE,
        **masks,
    )
    _, dataset, again = written(tmp_path / "log.npz", tmp_path / "out")
    assert (again.action_kind, again.has_rewards) == (data.action_kind, False)
    found = again.action_space.decode(again.encoded_actions())
    np.testing.assert_allclose(
        np.transpose(found) if kind == "hybrid" else found, actions[ROWS], atol=1e-4
    )
    assert dataset.total_steps == len(dataset[0]) + len(dataset[1]) == 20
    assert (
        again.masks is None if data.masks is None else np.array_equal(again.masks, data.masks[ROWS])
    )


@pytest.mark.parametrize(("scale", "first"), [(1, False), (1, True), (1 / 255, False)])
def test_images_are_written_as_bytes_that_minari_loads(scale, first, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (60, 32, 36, 3), np.uint8)
    images = np.moveaxis(images, 3, 1) if first else images
    arrays = {"obs/top": images * scale, "obs/x": np.arange(60.0), "actions": np.arange(60) % 3}
    source = hdf5(tmp_path / "log.h5", arrays | {"episode_id": kinds.EPISODE})
    data, dataset, again = written(source, tmp_path / "out")
    space = dataset.observation_space["top"]
    assert (space.dtype, space.shape, space.high.min()) == (np.uint8, images.shape[1:], 255)
    assert np.array_equal(dataset[1].observations["top"][:-1], images[40:50])
    assert np.array_equal(again.arrays.frames.latest[:], data.arrays.frames.latest[:][ROWS])


def test_a_missing_action_is_still_missing(tmp_path):
    actions = np.where(np.arange(60) == 13, -1, np.arange(60) % 3)
    table = pa.table({"episode": kinds.EPISODE, "x": np.arange(60.0), "action": actions})
    _, _, again = written(table, tmp_path / "out", missing_action=-1)
    assert np.flatnonzero(~again.action_known).tolist() == [3]
