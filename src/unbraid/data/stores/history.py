"""A log's rows, each with the steps before it. They are stacked only when asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unbraid.data.stores.memmap import gathered
from unbraid.data.stores.shards import Shard, numbers_of

Rows = np.ndarray | slice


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
        at = numbers_of(wanted, len(self.rows))
        firsts = self.starts[np.searchsorted(self.starts, at, "right") - 1]
        window = np.maximum(at[:, None] + np.arange(1 - self.history, 1), firsts[:, None])
        return self._at(window).reshape(len(at), self.history * self.rows.shape[1])

    @property
    def latest(self) -> "HistoryStack":
        """The same rows without their history."""
        return replace(self, history=1)

    def _at(self, rows: Rows) -> np.ndarray:
        return self.rows[rows] if isinstance(self.rows, Shard) else gathered(self.rows, rows)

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
        return self.rows_at(numbers_of(wanted, self.length))


Column = np.ndarray | LazyRows
