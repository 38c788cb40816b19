"""The bulk of a log: what was seen, done and allowed at each step, wherever that is kept."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unbraid.data.log import Log
from unbraid.data.options import MAX_HISTORY
from unbraid.data.stores.array_store import blocks_of
from unbraid.data.stores.lazy import HistoryStack


class StepArrays(NamedTuple):
    numbers: HistoryStack
    frames: HistoryStack
    actions: HistoryStack
    legal: HistoryStack
    states: HistoryStack  # What a `ImageEncoder` makes of the first two.

    def only(self, rows: np.ndarray) -> "StepArrays":
        return StepArrays(*(each.only(rows) for each in self))

    def alone(self) -> "StepArrays":
        return StepArrays(*(each.alone() for each in self))

    def fingerprints(self, log: Log, rewards: np.ndarray | None) -> tuple[str, ...]:
        """One for each history, from 1.

        Runs keep it, so the same logs must give the same in every release.
        """
        digest = hashlib.sha256()
        for values in self._hashed(log, rewards):
            if values is not None and values.size:
                digest.update(np.ascontiguousarray(values).data)
        longer = [digest.copy() for _ in range(1, MAX_HISTORY)]
        for history, own in enumerate(longer, 2):
            own.update(np.int64(history).tobytes())
        return tuple(each.hexdigest() for each in (digest, *longer))

    def _hashed(self, log: Log, rewards: np.ndarray | None) -> Iterator[np.ndarray | None]:
        numbers, frames, actions, legal, _ = (each.rows[:] for each in self)
        yield from (log.lengths.astype(np.int64), log.terminated, numbers, frames)
        for block in blocks_of(actions):
            yield np.hstack(
                [each.table[block] for each in log.actions], dtype="f", casting="unsafe"
            )
        yield from (rewards, log.action_known, legal)
