"""An array out of a file, and into memory or scratch, once its declared size is believable."""

import zipfile
from math import prod
from pathlib import Path

import h5py
import numpy as np
from numpy.lib import format as npy

from unbraid.data.stores.array_store import BLOCK_BYTES, current_store
from unbraid.errors import InputError
from unbraid.io.limits import ALWAYS_BELIEVED, require_believable

OBJECT_BYTES = 64  # What a text costs in Python, at the least.


class Hdf5Loader:
    """It keeps count, since a file can claim as much in many arrays as in one."""

    def __init__(self) -> None:
        self._loaded = self._stored = 0
        self._files: set[object] = set()

    def __call__(self, dataset: h5py.Dataset) -> np.ndarray:
        shape, dtype = dataset.shape, dataset.dtype
        size = prod(shape or ()) * (OBJECT_BYTES if dtype.hasobject else dtype.itemsize)
        self._loaded += size
        if self._loaded > ALWAYS_BELIEVED:
            self._require_believable(dataset, size)
        if not (size and shape) or dtype.kind not in "biuf":
            return np.asarray(dataset[()])
        array = current_store().empty(shape, dtype)
        # libhdf5 holds a record of every chunk that one call touches.
        chunk = dataset.chunks[0] if size > BLOCK_BYTES and dataset.chunks else 1
        rows = max(BLOCK_BYTES * len(array) // size // chunk, 1) * chunk
        for start in range(0, len(array), rows):
            array[start : start + rows] = dataset[start : start + rows]
        return array

    def _require_believable(self, dataset: h5py.Dataset, size: int) -> None:
        own = Path(dataset.file.filename)
        names = [each[0] for each in dataset.external or ()]
        if dataset.is_virtual:
            names = [each.file_name for each in dataset.virtual_sources()]
        others = {own if name == "." else own.parent / name for name in names}
        sizes = {path: path.stat().st_size for path in {own, *others} if path.is_file()}
        self._stored += sum(each for path, each in sizes.items() if path not in self._files)
        self._files |= set(sizes)
        # What was never written takes no room, as flags that are all down may not have been.
        if size > sizes[own]:
            stored = min(dataset.id.get_storage_size(), sizes[own])
            stored += sum(sizes.get(path, 0) for path in others)
            require_believable(f"the array {dataset.name}", size, stored)
        require_believable(f"its arrays up to {dataset.name}", self._loaded, self._stored)


def npy_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    member = archive.getinfo(name if name in archive.NameToInfo else f"{name}.npy")
    with archive.open(member) as file:
        first = npy.read_magic(file) == (1, 0)
        shape, by_column, dtype = (
            npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        )(file)
        if dtype.hasobject:
            raise InputError(
                f"the array {name!r} holds pickled objects, which are never opened. Save it "
                "as numbers, or as text with .astype(str)."
            )
        size = prod(shape) * max(dtype.itemsize, 1)
        stored = min(member.compress_size, archive.start_dir)
        require_believable(f"the array {name!r}", size, stored)
        if size != member.file_size - file.tell():
            raise InputError(
                f"the array {name!r} does not hold its shape {shape}. Export it again."
            )
        array = current_store().empty(shape[::-1] if by_column else shape, dtype)
        content = array.reshape(-1).view(np.uint8)
        for start in range(0, size, 2**20):
            content[start : start + 2**20] = np.frombuffer(file.read(2**20), np.uint8)
    return current_store().copied(array.T) if by_column else array
