"""Array-like objects that fetch or compute their rows only when they are indexed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from unbraid.data.stores.memmap import read_rows

Rows = np.ndarray | slice


class ProcessGroup(Protocol):
    count: int
    index: int

    def combined(self, array: np.ndarray) -> np.ndarray:
        """Merges the processes' arrays. Each entry may be non-zero in only one of them."""

    def broadcast(self, content: bytes, source: int = 0) -> bytes:
        """Returns the `content` of process `source`."""


@dataclass(frozen=True, eq=False)
class Shard:
    """An array divided among processes, all of which must request the same rows in order."""

    local: np.ndarray  # The rows that this process has, starting at row `first`.
    first: int
    length: int
    peers: ProcessGroup | None  # None if only local rows will be requested.

    def __len__(self) -> int:
        return self.length

    @property
    def shape(self) -> tuple[int, ...]:
        return self.length, *self.local.shape[1:]

    def __getitem__(self, rows: Rows) -> np.ndarray:
        indices = as_indices(rows, self.length) - self.first
        if self.peers is None:
            return read_rows(self.local, indices)
        is_local = (indices >= 0) & (indices < len(self.local))
        result = np.zeros((*indices.shape, *self.local.shape[1:]), self.local.dtype)
        result[is_local] = read_rows(self.local, indices[is_local])
        return self.peers.combined(result)


def as_indices(rows: Rows, length: int) -> np.ndarray:
    return np.arange(*rows.indices(length)) if isinstance(rows, slice) else rows


@dataclass(frozen=True, eq=False)
class HistoryStack:
    """A log's rows, each stacked with the steps before it."""

    rows: np.ndarray | Shard
    starts: np.ndarray  # The first row of each episode, which is repeated to pad the history.
    history: int = 1
    selection: np.ndarray | None = None  # If set, indices refer to this subset of `rows`.

    def __getitem__(self, wanted: Rows) -> np.ndarray:
        """Returns [row, history × width], with the oldest step first."""
        if self.selection is not None:
            wanted = self.selection[wanted]
        if self.history == 1:
            return self._read(wanted)
        indices = as_indices(wanted, len(self.rows))
        firsts = self.starts[np.searchsorted(self.starts, indices, "right") - 1]
        window = np.maximum(indices[:, None] + np.arange(1 - self.history, 1), firsts[:, None])
        return self._read(window).reshape(len(indices), self.history * self.rows.shape[1])

    @property
    def latest(self) -> "HistoryStack":
        """The same rows without their history."""
        return replace(self, history=1)

    def _read(self, rows: Rows) -> np.ndarray:
        return self.rows[rows] if isinstance(self.rows, Shard) else read_rows(self.rows, rows)

    def select(self, rows: np.ndarray) -> "HistoryStack":
        return replace(self, selection=rows if self.selection is None else self.selection[rows])

    def local_only(self) -> "HistoryStack":
        if isinstance(self.rows, Shard):
            return replace(self, rows=replace(self.rows, peers=None))
        return self


@dataclass(frozen=True, eq=False)
class LazyRows:
    """Replaces an array that would not fit in memory."""

    length: int
    rows_at: Callable[[np.ndarray], Any]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, wanted: Rows) -> Any:
        return self.rows_at(as_indices(wanted, self.length))


Column = np.ndarray | LazyRows
