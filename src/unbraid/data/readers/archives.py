"""Named arrays from an HDF5 or `.npz` file, behind one interface. Nothing is unpickled."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from unbraid.errors import InputError


@dataclass(frozen=True)
class Archive:
    names: Sequence[str]
    _load: Callable[[str], np.ndarray]

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> np.ndarray:
        with _reading(f"the array {name!r}"):
            return np.asarray(self._load(name))


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    if not path.exists():
        raise InputError("no such file. Check the path.")
    if path.is_dir():
        raise InputError("this is a folder. Name an HDF5 or .npz file.")
    with _reading("the file"):
        is_hdf5, is_zip = h5py.is_hdf5(path), zipfile.is_zipfile(path)
    if is_hdf5:
        with _reading("the file"):
            file = h5py.File(path, "r")
            names = list(file)
        with file:
            yield Archive(names, lambda name: file[name][()])
    elif is_zip:
        with _reading("the file"):
            arrays = np.load(path, allow_pickle=False)
        with arrays:
            yield Archive(arrays.files, arrays.__getitem__)
    else:
        raise InputError(
            "this is not an HDF5 or .npz file, or it was cut short. Export or copy it again."
        )


@contextmanager
def _reading(what: str) -> Iterator[None]:
    # Damage surfaces from h5py, zipfile, zlib and NumPy as almost any type of exception.
    try:
        yield
    except Exception as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{what} holds pickled objects, which are never opened. Save it as numbers."
            ) from None
        raise InputError(f"{what} cannot be read ({error}). Export or copy it again.") from None
