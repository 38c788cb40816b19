"""Where a log's arrays live: in memory while they fit the budget, and past it in mapped files."""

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
# A third of the budget is for the log, and the rest for what is worked out from it.
LOG_FRACTION = 1 / 3
SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*([kmgt])(i?)b?")
Memory = int | str | None


class ArrayStore:
    def __init__(self, memory: Memory = None) -> None:
        self.given = memory is not None
        self.budget = _default_budget() if memory is None else size_in_bytes(memory)
        self._held = self.mapped = self._used = 0
        self._file: weakref.ref[MappedFile] | None = None

    def __reduce__(self) -> tuple[type, tuple[Memory]]:
        return ArrayStore, (self.budget if self.given else None,)

    def fits(self, size: int) -> bool:
        return self._held + size <= LOG_FRACTION * self.budget

    def empty(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        size = prod(shape) * np.dtype(dtype).itemsize
        if self.fits(size) or not size or np.dtype(dtype).hasobject:
            return self._counted(np.empty(shape, dtype))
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

    def filled(self, count: int, rows_at: Callable[[slice], np.ndarray]) -> np.ndarray:
        """`count` rows, asked for a block at a time."""
        first = rows_at(slice(0, min(count, 1)))
        array = self.empty((count, *first.shape[1:]), first.dtype)
        for block in blocks_of(array):
            array[block] = rows_at(block)
        return array

    def copied(self, values: np.ndarray, dtype: Any = None) -> np.ndarray:
        array = self.empty(values.shape, dtype or values.dtype)
        array[...] = values
        return array

    def kept(self, values: np.ndarray) -> np.ndarray:
        """The array itself where there is room for it."""
        if is_mapped(values):
            return values
        return self._counted(values) if self.fits(values.nbytes) else self.copied(values)

    def taken(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.filled(len(rows), lambda block: values[rows[block]])

    def joined(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
        dtype = np.result_type(*{each.dtype for each in arrays})
        return np.concatenate(arrays, out=self.empty(shape, dtype))

    def _counted(self, array: np.ndarray) -> np.ndarray:
        self._held += array.nbytes
        weakref.finalize(array, self._release, array.nbytes)
        return array

    def _release(self, size: int) -> None:
        self._held -= size


_CURRENT: ContextVar[ArrayStore] = ContextVar("scratch")


def current_store() -> ArrayStore:
    """That of the logs that are being read."""
    return _CURRENT.get(None) or ArrayStore()


@contextmanager
def memory_budget(memory: Memory) -> Iterator[None]:
    """Without a budget of its own, it takes that of any `memory_budget` around it."""
    outer = _CURRENT.get(None)
    token = _CURRENT.set(outer if outer and memory is None else ArrayStore(memory))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def blocks_of(array: np.ndarray) -> Iterator[slice]:
    """Of its rows, each small enough for any temporary copies."""
    size = max(BLOCK_BYTES // max(array[:1].size * max(array.itemsize, 4), 1), 1)
    return (slice(start, min(start + size, len(array))) for start in range(0, len(array), size))


def size_in_bytes(given: int | str) -> int:
    size = int(given) if isinstance(given, int | np.integer) else 0
    if found := SIZE.fullmatch(str(given).strip().lower()):
        size = int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))
    if not MIN_BUDGET <= size < 2**62:
        raise InputError(f"--memory cannot be {given!r}. Give a size such as 500MB or 8GB.")
    return size


def _default_budget() -> int:
    """A power of two, so that it seldom changes from one run to the next."""
    free = psutil.virtual_memory().available
    # A container or a SLURM job may use less than its machine has.
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[2])
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):
                free = min(free, int(Path(f"/sys/fs/cgroup/{group}/memory.max").read_text()))
    return max(2 ** int(np.log2(0.75 * free)), MIN_BUDGET)
