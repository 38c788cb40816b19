"""What a job has done so far.

A resumed job runs again from its top with the same seeds, and each stage starts from what the
journal holds of it. So no algorithm knows of checkpoints.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from unbraid.errors import StorageError
from unbraid.training.devices import Processes


class CheckpointStore(Protocol):
    def read(self, name: str) -> bytes:
        """Empty if there is nothing of that name."""

    def write(self, name: str, content: bytes) -> None: ...


class Entry(NamedTuple):
    facts: dict[str, Any]
    arrays: Sequence[np.ndarray]


_SHELF: ContextVar[CheckpointStore | None] = ContextVar("shelf", default=None)


@contextmanager
def saving_to(shelf: CheckpointStore | None) -> Iterator[None]:
    """Of several processes, only the first has a shelf."""
    token = _SHELF.set(shelf)
    try:
        yield
    finally:
        _SHELF.reset(token)


def is_saving() -> bool:
    return _SHELF.get() is not None


def save_entry(name: str, entry: Entry) -> None:
    if shelf := _SHELF.get():
        arrays = [np.frombuffer(json.dumps(entry.facts).encode(), np.uint8), *entry.arrays]
        tensors = {str(at): np.array(each, order="C") for at, each in enumerate(arrays)}
        shelf.write(name, safetensors.numpy.save(tensors | {"sha256": _checksum(arrays)}))


def load_entry(name: str) -> Entry | None:
    shelf = _SHELF.get()
    if not (content := Processes().broadcast(shelf.read(name) if shelf else b"")):
        return None
    try:
        tensors = safetensors.numpy.load(content)
        arrays = [tensors[str(at)] for at in range(len(tensors) - 1)]
        if np.array_equal(tensors["sha256"], _checksum(arrays)):
            return Entry(json.loads(arrays[0].tobytes()), arrays[1:])
    except (SafetensorError, KeyError):
        pass
    raise StorageError(
        f"The checkpoint's file {name}.safetensors is damaged. Remove it to redo that stage."
    )


def _checksum(arrays: Sequence[np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for each in arrays:
        digest.update(each.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
