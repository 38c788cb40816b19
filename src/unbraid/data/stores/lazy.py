"""A log's rows, each with the steps before it. They are stacked only when asked for."""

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
        """Each entry from the one process in which it is not zero."""

    def broadcast(self, content: bytes, source: int = 0) -> bytes:
        """What process `source` gave."""


@dataclass(frozen=True, eq=False)
class Shard:
    """Stands in for an array of which this process holds the rows from `first` on."""

    own: np.ndarray
    first: int
    length: int
    peers: ProcessGroup | None  # None where only its own rows will be asked for.

    def __len__(self) -> int:
        return self.length

    @property
    def shape(self) -> tuple[int, ...]:
        return self.length, *self.own.shape[1:]

    def __getitem__(self, wanted: np.ndarray | slice) -> np.ndarray:
        places = as_indices(wanted, self.length) - self.first
        if self.peers is None:
            return read_rows(self.own, places)
        mine = (places >= 0) & (places < len(self.own))
        rows = np.zeros((*places.shape, *self.own.shape[1:]), self.own.dtype)
        rows[mine] = read_rows(self.own, places[mine])
        return self.peers.combined(rows)


def as_indices(rows: np.ndarray | slice, length: int) -> np.ndarray:
    return np.arange(*rows.indices(length)) if isinstance(rows, slice) else rows


@dataclass(frozen=True, eq=False)
class HistoryStack:
    rows: np.ndarray | Shard
    starts: np.ndarray  # Of the episodes in `rows`. An episode's first step stands in before it.
    history: int = 1
    kept: np.ndarray | None = None  # The rows that can be asked for, where that is not all.

    def __getitem__(self, wanted: Rows) -> np.ndarray:
        """[row, history × width], the oldest step first."""
        if self.kept is not None:
            wanted = self.kept[wanted]
        if self.history == 1:
            return self._at(wanted)
        at = as_indices(wanted, len(self.rows))
        firsts = self.starts[np.searchsorted(self.starts, at, "right") - 1]
        window = np.maximum(at[:, None] + np.arange(1 - self.history, 1), firsts[:, None])
        return self._at(window).reshape(len(at), self.history * self.rows.shape[1])

    @property
    def latest(self) -> "HistoryStack":
        """The same rows without their history."""
        return replace(self, history=1)

    def _at(self, rows: Rows) -> np.ndarray:
        return self.rows[rows] if isinstance(self.rows, Shard) else read_rows(self.rows, rows)

    def only(self, kept: np.ndarray) -> "HistoryStack":
        return replace(self, kept=kept if self.kept is None else self.kept[kept])

    def alone(self) -> "HistoryStack":
        """For rows that this process holds."""
        if isinstance(self.rows, Shard):
            return replace(self, rows=replace(self.rows, peers=None))
        return self


@dataclass(frozen=True, eq=False)
class LazyRows:
    """Stands in for an array that would not fit. Rows are worked out when they are asked for."""

    length: int
    rows_at: Callable[[np.ndarray], Any]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, wanted: Rows) -> Any:
        return self.rows_at(as_indices(wanted, self.length))


Column = np.ndarray | LazyRows
