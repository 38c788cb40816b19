"""An array out of a file, and into memory or scratch, once its declared size is believable."""

import zipfile
from math import prod
from pathlib import Path

import h5py
import numpy as np
from numpy.lib import format as npy

from unbraid.data.scratch import BLOCK_BYTES, scratch
from unbraid.errors import InputError

# Deflate, which gzip and ZIP use, cannot pass 1,032.
MOST_COMPRESSION = 2000
ALWAYS_BELIEVED = 2**24


def require_believable(what: str, declared: int, stored: int) -> None:
    if declared > max(ALWAYS_BELIEVED, MOST_COMPRESSION * stored):
        raise InputError(
            f"{what} claims {declared:,} bytes, but only {stored:,} are stored, and the limit is "
            f"{MOST_COMPRESSION:,} to one. The file is damaged or unfinished. Export it again."
        )


def hdf5_array(dataset: h5py.Dataset) -> np.ndarray:
    size = (dataset.size or 0) * dataset.dtype.itemsize
    if size > ALWAYS_BELIEVED:
        own = Path(dataset.file.filename)
        # What was never written takes no room, as flags that are all down may not have been.
        stored = min(dataset.id.get_storage_size(), own.stat().st_size)
        stored += own.stat().st_size // MOST_COMPRESSION
        if dataset.is_virtual:
            sources = {own.parent / each.file_name for each in dataset.virtual_sources()}
            stored += sum(each.stat().st_size for each in sources if each.is_file())
        require_believable(f"the array {dataset.name}", size, stored)
    if not (size and dataset.shape) or dataset.dtype.kind not in "biuf":
        return np.asarray(dataset[()])
    array = scratch().empty(dataset.shape, dataset.dtype)
    dataset.read_direct(array)
    return array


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
        array = scratch().empty(shape[::-1] if by_column else shape, dtype)
        content = array.reshape(-1).view(np.uint8)
        for start in range(0, size, BLOCK_BYTES):
            content[start : start + BLOCK_BYTES] = np.frombuffer(file.read(BLOCK_BYTES), np.uint8)
    return array.T if by_column else array
