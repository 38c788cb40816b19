"""Damaged copies of every format: each is read or refused by name, and nothing else happens."""

import zlib
from contextlib import suppress

import h5py
import numpy as np
import pytest
from writers import ARRAYS, FORMATS, STEPS

import unbraid

TRIES = 30


def damaged(content, rng):
    at, size = rng.integers(len(content)), rng.integers(1, 9)
    filling = (rng.bytes(size), b"\xff" * size, b"", content[at : at + 2 * size])[rng.integers(4)]
    return content[:at] + filling + content[at + size :]


def files_of(path):
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]


@pytest.mark.parametrize("form", FORMATS)
def test_damage_gives_a_message_that_names_the_file(form, tmp_path):
    path = FORMATS[form](tmp_path / "log")
    files, rng = files_of(path), np.random.default_rng(zlib.crc32(form.encode()))
    refusals = []
    for attempt in range(TRIES):
        file = files[rng.integers(len(files))]
        sound = file.read_bytes()
        file.write_bytes(damaged(sound, rng) if attempt % 3 else sound[: rng.integers(len(sound))])
        try:
            assert np.isfinite(unbraid.read(path).states()).all()
        except unbraid.InputError as error:
            refusals.append(str(error))
        file.write_bytes(sound)
    assert refusals
    assert all(message.startswith(str(path)) for message in refusals)


@pytest.mark.parametrize("form", FORMATS)
def test_no_part_of_a_truncated_file_is_used(cli, form, tmp_path):
    path = FORMATS[form](tmp_path / "log")
    assert unbraid.read(path).steps == STEPS
    largest = max(files_of(path), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-25])
    outcome = cli("fit", path, "--out", tmp_path / "run")
    assert outcome.code == 2
    assert str(path) in outcome.err
    assert not (tmp_path / "run").exists()


def test_a_damaged_heap_of_texts_is_refused_before_libhdf5_loops_on_it(tmp_path):
    path = tmp_path / "log.h5"
    with h5py.File(path, "w") as file:
        file.update(ARRAYS | {"episode_player": ["ana"] * 12})
    assert unbraid.read(path).steps == STEPS
    content = bytearray(path.read_bytes())
    content[content.index(b"GCOL") + 48] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(unbraid.InputError, match="strings are damaged"):
        unbraid.read(path)


def test_no_bit_of_an_npz_listing_loses_an_array_silently(tmp_path):
    path = tmp_path / "log.npz"
    np.savez(path, **ARRAYS)
    sound, expected = path.read_bytes(), unbraid.read(path).fingerprint
    for at in range(sound.index(b"PK\x01\x02"), len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 64]) + sound[at + 1 :])
        with suppress(unbraid.InputError):
            assert unbraid.read(path).fingerprint == expected
