"""Named arrays from an HDF5 or `.npz` file, behind one interface. Nothing is unpickled."""

import mmap
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib.npyio import NpzFile

from unbraid.data.fields import leaves, nest_of
from unbraid.data.options import ReadOptions
from unbraid.errors import InputError, abridged, reading
from unbraid.io.readers.loading import Hdf5Loader, npy_array

HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
HEAP_SEARCH_BYTES = 2**30


@dataclass(frozen=True)
class Archive:
    root: Mapping[str, Any]  # An HDF5 file or group, an `.npz` file, or a dict.
    options: ReadOptions = field(default_factory=ReadOptions.of)
    load: Hdf5Loader = field(default_factory=Hdf5Loader)

    @property
    def names(self) -> list[str]:
        return list(self.root)

    def __contains__(self, name: str) -> bool:
        return name in self.root

    def __getitem__(self, name: str) -> Any:
        """An array or, for an HDF5 group, a dict of them."""
        if name not in self:
            raise InputError(
                f"there is no array named {name!r}. It holds: {abridged(self.names) or 'nothing'}."
            )
        with reading(f"the array {name!r}"):
            if isinstance(self.root, NpzFile) and self.root.zip:
                return npy_array(self.root.zip, name)
            return nest_of(
                (path, self.load(each) if isinstance(each, h5py.Dataset) else each)
                for path, each in leaves(self.root[name])
            )


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06") or h5py.is_hdf5(path)


@contextmanager
def open_archive(path: Path, options: ReadOptions) -> Iterator[Archive]:
    with path.open("rb") as file:
        if not h5py.is_hdf5(path):
            with np.load(file, allow_pickle=False) as arrays:
                if "[Content_Types].xml" in arrays.files:
                    raise InputError("this is an Excel workbook. Save the sheet as CSV UTF-8.")
                _require_sound_listing(arrays.zip)
                yield Archive(arrays, options)
            return
    with open_hdf5(path) as groups:
        yield Archive(groups, options)


def open_hdf5(path: Path) -> h5py.File:
    """libhdf5 loops for ever on a heap of texts whose sizes are damaged, so they are checked."""
    file = h5py.File(path, "r")
    if file.id.get_create_plist().get_sizes()[1] == 8:
        with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as content:
            at = -1
            while (at := content.find(HEAP_SIGNATURE, at + 1, HEAP_SEARCH_BYTES)) >= 0:
                if not _heap_is_sound(content, at):
                    file.close()
                    raise InputError(f"its texts are damaged at byte {at}. Copy it again.")
    return file


def _heap_is_sound(content: mmap.mmap, start: int) -> bool:
    stop, at = start + struct.unpack_from("<Q", content, start + 8)[0], start + 16
    while at + 16 <= min(stop, len(content)):
        index, size = struct.unpack_from("<H6xQ", content, at)
        if not (index or size):
            return False
        at += 16 + -(-size // 8) * 8 if index else size
    return at <= stop


def _require_sound_listing(archive: zipfile.ZipFile) -> None:
    """No checksum covers it, and damage there would rename an array, or hide it in a comment."""
    for member in archive.infolist():
        archive.open(member).close()
        if b"PK\x01\x02" in member.comment + member.extra:
            raise InputError("its list of arrays is damaged. Copy it again.")
    if not any(name.endswith(".npy") for name in archive.namelist()):
        raise InputError("this ZIP file holds no NumPy arrays. Unpack it, and name what it holds.")
