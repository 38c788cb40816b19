"""A log that is read in blocks, into mapped files, is the log that is read whole."""

import tracemalloc

import kinds
import numpy as np
import pytest
import writers
from writers import ARRAYS, FORMATS, TABLE_FORMS

import unbraid
from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.stores.memmap import is_mapped

BLOCKED = (
    "data.stores.array_store",
    "data.observations",
    "io.readers.archives",
    "io.tables.columnar",
)


def shrink_blocks(monkeypatch, size):
    for module in BLOCKED:
        monkeypatch.setattr(f"unbraid.{module}.BLOCK_BYTES", size)
    monkeypatch.setattr("unbraid.io.tables.text.CHUNK_BYTES", size)
    monkeypatch.setattr("unbraid.io.joining.JOIN_BATCH_SIZE", 5)


@pytest.fixture(autouse=True)
def own_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def assert_same_in_blocks(path, monkeypatch, size=200):
    whole = unbraid.read(path)
    shrink_blocks(monkeypatch, size)
    monkeypatch.setattr(ArrayStore, "fits", lambda *_: False)
    data = unbraid.read(path)
    assert is_mapped(data.arrays.numbers.latest[:])
    for name in ("fingerprint", "notes", "metadata", "episode_ids", "observation_space"):
        assert getattr(data, name) == getattr(whole, name)
    return data


@pytest.mark.parametrize("form", FORMATS | TABLE_FORMS)
def test_every_format_and_form_of_table(form, tmp_path, monkeypatch):
    assert_same_in_blocks((FORMATS | TABLE_FORMS)[form](tmp_path / "log"), monkeypatch)


def test_columns_whose_type_shows_late_and_cells_with_line_breaks(tmp_path, monkeypatch):
    rows = [[at // 10, 0, "", 0, 1, '"one\n""two""\nthree"'] for at in range(60)]
    rows[-1][1:5] = [0.5, "true", "true", "jump"]
    header = ["episode", "x", "done", "armed", "label", "comment", "action"]
    path = writers.csv(tmp_path / "log", header, [[*row, 1] for row in rows])
    assert assert_same_in_blocks(path, monkeypatch).arrays.numbers.latest[:][-1].tolist() == [
        0.5,
        1,
    ]


def test_json_keys_and_types_that_show_late(tmp_path, monkeypatch):
    lines = ['{"episode": 0, "state": {"x": 1}, "action": 1}'] * 20
    lines += ['{"episode": 0, "state": {"x": 1.5, "mood": "calm"}, "action": 2, "done": true}']
    data = assert_same_in_blocks(writers.text(tmp_path / "log", "\n".join(lines)), monkeypatch)
    assert (data.arrays.numbers.latest[:][-1, 0], data.terminated.tolist()) == (1.5, [True])


def test_strings_and_metadata(tmp_path, monkeypatch):
    table = kinds.table(np.random.default_rng(0))
    assert_same_in_blocks(writers.parquet(tmp_path / "log", table), monkeypatch, 64)


def test_a_fault_in_a_later_block_is_named_by_its_own_row(tmp_path, monkeypatch):
    shrink_blocks(monkeypatch, 64)
    lists = [[1.0, 2]] * 30 + [[1.0]] * 5
    path = writers.parquet(tmp_path / "log", {"episode": [0] * 35, "x": lists, "action": [0] * 35})
    with pytest.raises(unbraid.InputError, match="x has 1 values at row 30, but 2 at row 0"):
        unbraid.read(path)
    flags = np.where(np.arange(writers.STEPS) == 33, 2, 0)
    with pytest.raises(unbraid.InputError, match="is 2 at row 33"):
        unbraid.Trajectories.from_arrays(**ARRAYS | {"terminals": flags})


@pytest.mark.parametrize("write", [writers.npz, writers.hdf5, writers.parquet])
def test_a_narrow_log_takes_a_few_bytes_a_row(write, tmp_path, monkeypatch):
    rows = np.arange(400_000)
    columns = {"episode_id": rows // 1000, "obs": rows / 7, "actions": rows % 5 - 1}
    path = write(tmp_path / "log", columns | {"rewards": rows / 3, "terminals": rows * 0.0})
    unbraid.read(write(tmp_path / "small", {name: each[:9] for name, each in columns.items()}))
    shrink_blocks(monkeypatch, 2**16)
    tracemalloc.start()
    try:
        unbraid.read(path, missing_action=-1, memory=2**20)
        assert tracemalloc.get_traced_memory()[1] < 12 * len(rows)
    finally:
        tracemalloc.stop()
