"""Rows that are divided among processes. All of them ask for the same rows, in the same order."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from unbraid.data.stores.memmap import gathered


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
        places = numbers_of(wanted, self.length) - self.first
        if self.peers is None:
            return gathered(self.own, places)
        mine = (places >= 0) & (places < len(self.own))
        rows = np.zeros((*places.shape, *self.own.shape[1:]), self.own.dtype)
        rows[mine] = gathered(self.own, places[mine])
        return self.peers.combined(rows)


def numbers_of(rows: np.ndarray | slice, length: int) -> np.ndarray:
    return np.arange(*rows.indices(length)) if isinstance(rows, slice) else rows
