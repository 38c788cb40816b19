"""Files that stand in for memory."""

import mmap
import os
import tempfile
import threading
import time
import weakref
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from platformdirs import user_cache_path

from unbraid.errors import StorageError

TRIM_SECONDS = 0.03
LIBRARY_BYTES = 2**28  # Their code is mapped too.
HUGE_PAGE = 2**21
PIECE_ROWS = 64


class MappedFile(mmap.mmap):
    """It has no name, so it goes with its last array, or with a killed process."""


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, MappedFile)


def gathered(array: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`array[rows]`. From a file in its order, and in pieces: one row may map a huge page."""
    if isinstance(rows, slice) or rows.size <= PIECE_ROWS or not is_mapped(array):
        return array[rows]
    order, found = rows.argsort(None), np.empty((rows.size, *array.shape[1:]), array.dtype)
    places = rows.ravel()[order]
    pages = np.cumsum(np.diff(places * array.strides[0] // HUGE_PAGE, prepend=0) > 0)
    edges = [0, *(np.flatnonzero(np.diff(pages // PIECE_ROWS)) + 1), len(places)]
    for start, stop in pairwise(edges):
        found[order[start:stop]] = array[places[start:stop]]
        _TRIMMER.trim()
    return found.reshape(*rows.shape, *array.shape[1:])


def scratch_folder() -> Path:
    """Not /tmp unless asked, since that is often memory itself."""
    return Path(os.environ.get("TMPDIR") or user_cache_path("unbraid") / "scratch")


def new_file(size: int, resident: int) -> MappedFile:
    """About `resident` bytes of all such files may count as the process's own at a time."""
    folder = scratch_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)
            # A disk that filled up under a mapping would end the process without a word.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            mapped = MappedFile(file.fileno(), size)
    except OSError as error:
        raise StorageError(
            f"the logs pass the memory budget, and {folder} cannot take {size / 1e9:.3g} GB more "
            f"of them ({error.strerror}). Free some space, raise --memory, or point TMPDIR to a "
            "larger disk."
        ) from None
    if psutil.LINUX:
        _TRIMMER.watch(mapped, resident)
    return mapped


class _Trimmer:
    """Leaves touched pages to the system's cache, since schedulers kill by the resident size."""

    def __init__(self) -> None:
        self._files: weakref.WeakSet[MappedFile] = weakref.WeakSet()
        self._lock, self._running, self._most = threading.Lock(), False, 0

    def watch(self, file: MappedFile, resident: int) -> None:
        with self._lock:
            self._files.add(file)
            self._most = LIBRARY_BYTES + resident
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, daemon=True).start()

    def trim(self) -> None:
        with self._lock:
            if self._files and psutil.Process().memory_info().shared > self._most:
                for file in self._files:
                    file.madvise(mmap.MADV_DONTNEED)

    def _run(self) -> None:
        while True:
            time.sleep(TRIM_SECONDS)
            self.trim()
            with self._lock:
                if not self._files:
                    self._running = False
                    return


_TRIMMER = _Trimmer()
