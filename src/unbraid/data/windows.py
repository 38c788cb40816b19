"""A log's observations, each with the steps before it. They are stacked only when asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

Rows = np.ndarray | slice


@dataclass(frozen=True, eq=False)
class Windows:
    rows: np.ndarray
    starts: np.ndarray  # Of the episodes in `rows`. An episode's first step stands in before it.
    history: int
    kept: np.ndarray | None = None  # The rows that can be asked for, where that is not all.

    def __getitem__(self, wanted: Rows) -> np.ndarray:
        """[row, history × width], the oldest step first."""
        if self.kept is not None:
            wanted = self.kept[wanted]
        if self.history == 1:
            return self.rows[wanted]
        at = np.arange(*wanted.indices(len(self.rows))) if isinstance(wanted, slice) else wanted
        firsts = self.starts[np.searchsorted(self.starts, at, "right") - 1]
        window = np.maximum(at[:, None] + np.arange(1 - self.history, 1), firsts[:, None])
        return self.rows[window].reshape(len(at), self.history * self.rows.shape[1])

    def only(self, kept: np.ndarray) -> "Windows":
        return replace(self, kept=kept if self.kept is None else self.kept[kept])


@dataclass(frozen=True, eq=False)
class Lazy:
    """Stands in for an array that would not fit. Rows are worked out when they are asked for."""

    length: int
    rows_at: Callable[[np.ndarray], np.ndarray]
    streamed: bool = False  # They come from disk, where neighbours are cheaper than strangers.

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, wanted: Rows) -> np.ndarray:
        at = np.arange(*wanted.indices(self.length)) if isinstance(wanted, slice) else wanted
        return self.rows_at(at)


Column = np.ndarray | Lazy


def derived(source: Column, length: int, rows_at: Callable[[np.ndarray], np.ndarray]) -> Lazy:
    """Rows that are worked out from those of `source`."""
    return Lazy(length, rows_at, isinstance(source, Lazy) and source.streamed)
