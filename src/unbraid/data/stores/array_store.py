"""Allocates a log's arrays in memory, or in memory-mapped files once the budget is used up."""

import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from unbraid.data.stores.memmap import MappedFile, is_mapped, new_file
from unbraid.errors import InputError

BLOCK_BYTES = 2**24
MIN_BUDGET = 2**20
MIN_RESIDENT = 2**27
LOG_FRACTION = 1 / 3  # The rest of the budget is for values computed from the log.
SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*([kmgt])(i?)b?")
Memory = int | str | None


class ArrayStore:
    def __init__(self, memory: Memory = None) -> None:
        self.given = memory is not None
        self.budget = _default_budget() if memory is None else size_in_bytes(memory)
        self._in_memory = self.mapped = self._used = 0
        self._file: weakref.ref[MappedFile] | None = None

    def __reduce__(self) -> tuple[type, tuple[Memory]]:
        return ArrayStore, (self.budget if self.given else None,)

    def fits(self, size: int) -> bool:
        return self._in_memory + size <= LOG_FRACTION * self.budget

    def empty(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        size = prod(shape) * np.dtype(dtype).itemsize
        if self.fits(size) or not size or np.dtype(dtype).hasobject:
            return self._track(np.empty(shape, dtype))
        file = self._file() if self._file else None
        if file is None or self._used + size > len(file):
            # Each file holds a descriptor, so small arrays share files that grow in size.
            room = max(size, min(self.mapped // 4, 2**32))
            file, self._used = new_file(room, max(self.budget // 8, MIN_RESIDENT)), 0
            self._file = weakref.ref(file)
        array = np.ndarray(shape, dtype, file, self._used)
        self._used += -(-size // 64) * 64
        self.mapped += size
        return array

    def from_blocks(self, count: int, rows_at: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Builds an array of `count` rows by calling `rows_at` for each block."""
        first = rows_at(slice(0, min(count, 1)))
        array = self.empty((count, *first.shape[1:]), first.dtype)
        for block in blocks_of(array):
            array[block] = rows_at(block)
        return array

    def copy(self, values: np.ndarray, dtype: Any = None) -> np.ndarray:
        array = self.empty(values.shape, dtype or values.dtype)
        array[...] = values
        return array

    def adopt(self, values: np.ndarray) -> np.ndarray:
        """Returns `values` itself if it fits the budget, and otherwise a copy in a file."""
        if is_mapped(values):
            return values
        return self._track(values) if self.fits(values.nbytes) else self.copy(values)

    def take(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.from_blocks(len(rows), lambda block: values[rows[block]])

    def concatenate(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
        dtype = np.result_type(*{array.dtype for array in arrays})
        return np.concatenate(arrays, out=self.empty(shape, dtype))

    def _track(self, array: np.ndarray) -> np.ndarray:
        self._in_memory += array.nbytes
        weakref.finalize(array, self._release, array.nbytes)
        return array

    def _release(self, size: int) -> None:
        self._in_memory -= size


_CURRENT: ContextVar[ArrayStore] = ContextVar("store")


def current_store() -> ArrayStore:
    return _CURRENT.get(None) or ArrayStore()


@contextmanager
def memory_budget(memory: Memory) -> Iterator[None]:
    """Sets `current_store`. If `memory` is None, any enclosing budget stays in force."""
    outer = _CURRENT.get(None)
    token = _CURRENT.set(outer if outer and memory is None else ArrayStore(memory))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def blocks_of(array: np.ndarray) -> Iterator[slice]:
    """Yields slices of rows that are small enough to copy temporarily."""
    size = max(BLOCK_BYTES // max(array[:1].size * max(array.itemsize, 4), 1), 1)
    return (slice(start, min(start + size, len(array))) for start in range(0, len(array), size))


def size_in_bytes(given: int | str) -> int:
    size = int(given) if isinstance(given, int | np.integer) else 0
    if match := SIZE.fullmatch(str(given).strip().lower()):
        size = int(float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1))
    if not MIN_BUDGET <= size < 2**62:
        raise InputError(f"--memory cannot be {given!r}. Give a size such as 500MB or 8GB.")
    return size


def _default_budget() -> int:
    """Returns a power of two, so that the budget seldom changes between runs."""
    free = psutil.virtual_memory().available
    # A container or a SLURM job may be limited to less than the machine has.
    with suppress(OSError):
        cgroup = Path(Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[2])
        for group in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):
                free = min(free, int(Path(f"/sys/fs/cgroup/{group}/memory.max").read_text()))
    return max(2 ** int(np.log2(0.75 * free)), MIN_BUDGET)
