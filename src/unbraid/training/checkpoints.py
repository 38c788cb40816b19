"""Saving and restoring the progress of each stage.

A resumed job runs again from the start with the same seeds, and each stage continues from its
checkpoint. The algorithms therefore need no code for checkpoints.
"""

import hashlib
import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import safetensors.numpy

from unbraid.errors import StorageError, TrainingError
from unbraid.training.devices import Processes
from unbraid.training.monitor import Monitor

SAVE_SECONDS = 2.0
MAX_SAVING_FRACTION = 0.02  # The limit on time spent saving, for large states or slow disks.


class CheckpointStore(Protocol):
    def read(self, name: str) -> bytes:
        """Returns no bytes if nothing has that name."""

    def write(self, name: str, content: bytes) -> None: ...


class Entry(NamedTuple):
    metadata: dict[str, Any]
    arrays: Sequence[np.ndarray]


_STORE: ContextVar[CheckpointStore | None] = ContextVar("store", default=None)


@contextmanager
def saving_to(store: CheckpointStore | None) -> Iterator[None]:
    """If there are several processes, only the first has a store."""
    token = _STORE.set(store)
    try:
        yield
    finally:
        _STORE.reset(token)


def save_entry(name: str, entry: Entry) -> None:
    if store := _STORE.get():
        arrays = [np.frombuffer(json.dumps(entry.metadata).encode(), np.uint8), *entry.arrays]
        tensors = {str(index): np.array(array, order="C") for index, array in enumerate(arrays)}
        store.write(name, safetensors.numpy.save(tensors | {"sha256": _checksum(arrays)}))


def load_entry(name: str) -> Entry | None:
    store = _STORE.get()
    if not (content := Processes().broadcast(store.read(name) if store else b"")):
        return None
    with suppress(safetensors.SafetensorError, KeyError):
        tensors = safetensors.numpy.load(content)
        arrays = [tensors[str(index)] for index in range(len(tensors) - 1)]
        if np.array_equal(tensors["sha256"], _checksum(arrays)):
            return Entry(json.loads(arrays[0].tobytes()), arrays[1:])
    raise StorageError(
        f"The checkpoint's file {name}.safetensors is damaged. Remove it to redo that stage."
    )


def _checksum(arrays: Sequence[np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


class StageProgress:
    """Counts a stage's steps, records its losses, and saves and restores its checkpoint."""

    def __init__(self, stage: str, seed: int, monitor: Monitor) -> None:
        self._stage, self._seed, self._monitor = stage, seed, monitor
        self._name = f"{stage.replace(' ', '-')}-{seed}"
        self.records: list[dict[str, Any]] = []
        self._next_save = time.monotonic() + SAVE_SECONDS
        self._loss = 0.0  # The sum of the losses since the last record.
        self.step = 0

    def restore(self, state: Any) -> Any:
        """Returns the checkpoint's state, or `state` if there is no checkpoint."""
        if len(set(Processes().all_gather(self._seed))) > 1:
            raise TrainingError(
                f"The processes got out of sync before '{self._stage}'. Run them on machines of "
                "the same kind, with the same libraries."
            )
        if (entry := load_entry(self._name)) is None:
            return state
        leaves, structure = jax.tree.flatten(state)
        if [leaf.shape for leaf in leaves] != [array.shape for array in entry.arrays]:
            return state  # Another release wrote it, so the stage starts again.
        saved = entry.metadata
        self.step, self._loss, self.records = saved["step"], saved["total"], saved["seen"]
        for record in self.records:
            self._monitor.record(self._stage, **record)
        return jax.device_put(jax.tree.unflatten(structure, entry.arrays))

    def add(self, steps: int, total_loss: float) -> None:
        if not math.isfinite(total_loss):
            raise TrainingError(
                f"The loss of '{self._stage}' became {total_loss} between steps {self.step} and "
                f"{self.step + steps}, so training stopped. Lower the learning rate, or look for "
                "extreme values in the data."
            )
        self.step += steps
        self._loss += total_loss

    def record(self, metrics: dict[str, float]) -> None:
        steps = self.step - (self.records[-1]["step"] if self.records else 0)
        self.records.append({"step": self.step, "loss": self._loss / steps, **metrics})
        self._monitor.record(self._stage, **self.records[-1])
        self._loss = 0.0

    def save(self, state: Any, force: bool) -> None:
        """Saves a checkpoint if one is due, or if `force` is true."""
        start = time.monotonic()
        if _STORE.get() is not None and (force or start > self._next_save):
            metadata = {"step": self.step, "total": self._loss, "seen": self.records}
            save_entry(self._name, Entry(metadata, jax.device_get(jax.tree.leaves(state))))
            duration = time.monotonic() - start
            self._next_save = start + max(SAVE_SECONDS, duration / MAX_SAVING_FRACTION)
