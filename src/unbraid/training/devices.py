"""Parallel work on devices, processes and threads. Every process runs the same job."""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cache
from threading import Event
from typing import Any
from warnings import catch_warnings

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

MIN_WORDS, MAX_WORDS = 2**8, 2**22  # The size of a message between processes, in 32-bit words.
ROWS_FRACTION = 0.25  # Of a device's memory. Several threads may train at once.
UNKNOWN_MEMORY = 2**32
_GIVEN_UP: ContextVar[tuple[Event, ...]] = ContextVar("given up", default=())
# Finding the loaded BLAS and OpenMP libraries takes longer than some jobs do.
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class DataParallel:
    """Splits each batch over a mesh of devices. Without a mesh, one device does everything."""

    mesh: Mesh | None

    @classmethod
    def of(cls, batch_size: int) -> "DataParallel":
        """Uses the most devices per process that divide the batch evenly."""
        processes = jax.process_count()
        counts = range(1, jax.device_count() // processes + 1)
        devices = max((n for n in counts if batch_size % (n * processes) == 0), default=1)
        return cls(_mesh(devices) if devices * processes > 1 else None)

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree) if self.mesh is None else _place(tree, self.mesh)

    def shard(self, batches: Any) -> Any:
        """Splits arrays of shape [step, row, ...] by row."""
        if self.mesh is None:
            return batches
        even = jax.tree.leaves(batches)[0].shape[1] % self.mesh.size == 0
        return _place(batches, self.mesh, None, "batch" if even else None)

    def keep_split(self, rows: Any) -> Any:
        """In compiled code, splits an array by its first axis."""
        if self.mesh is None:
            return rows
        sharding = NamedSharding(self.mesh, PartitionSpec("batch"))
        return jax.lax.with_sharding_constraint(rows, sharding)

    def keep_replicated(self, tree: Any) -> Any:
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self.mesh, PartitionSpec()))

    def local_copy(self, tree: Any) -> Any:
        return tree if self.mesh is None else jax.device_put(jax.device_get(tree))


class Processes:
    """The processes of `jax.distributed`, or this one alone. All must make the same calls."""

    def __init__(self) -> None:
        self.count, self.index = jax.process_count(), jax.process_index()

    def combined(self, array: np.ndarray) -> np.ndarray:
        """Merges the processes' arrays. Each entry may be non-zero in at most one process."""
        if self.count == 1:
            return array
        words = np.zeros(-(-array.nbytes // 4), np.uint32)
        words.view(np.uint8)[: array.nbytes] = array.reshape(-1).view(np.uint8)
        for start in range(0, len(words), MAX_WORDS):
            message = words[start : start + MAX_WORDS]
            message[:] = _all_reduce(message)
        return words.view(np.uint8)[: array.nbytes].view(array.dtype).reshape(array.shape)

    def broadcast(self, content: bytes, source: int = 0) -> bytes:
        """Returns the `content` of process `source`."""
        size = self.all_gather(len(content))[source]
        local = np.frombuffer(content if source == self.index else bytes(size), np.uint8)
        return self.combined(local).tobytes()

    def synchronise(self, tree: Any) -> Any:
        """Returns the first process's `tree`, because machines may round differently."""
        if self.count == 1:
            return tree
        local = jax.tree.map(np.zeros_like if self.index else np.asarray, jax.device_get(tree))
        return jax.device_put(jax.tree.map(self.combined, local))

    def all_gather(self, number: int) -> list[int]:
        return self.combined(np.int64(number) * (np.arange(self.count) == self.index)).tolist()


def is_lost_peer(error: BaseException) -> bool:
    """Checks the message, because JAX has no exception type for a lost process."""
    words = ("gloo", "nccl", "coordination")
    return jax.process_count() > 1 and any(word in str(error).lower() for word in words)


def run_in_threads(*jobs: Callable[[], Any], parallel: bool = True) -> list[Any]:
    """Returns the jobs' results in order. The jobs must not share a random generator.

    One small network cannot keep two cores busy, but two networks can. The first job runs in the
    calling thread, so it may show progress.
    """
    if not parallel or len(jobs) < 2 or jax.device_count() > 1:
        # Devices that wait for each other must all receive their work in the same order.
        return [job() for job in jobs]
    # Threads that each change the warning filters for a while can leave them changed.
    with _thread_pools().limit(limits=1), catch_warnings(), ThreadPoolExecutor(len(jobs)) as pool:
        given_up = Event()
        token = _GIVEN_UP.set((*_GIVEN_UP.get(), given_up))
        try:
            futures = [pool.submit(copy_context().run, job) for job in jobs[1:]]
            return [jobs[0](), *(future.result() for future in futures)]
        finally:
            given_up.set()
            _GIVEN_UP.reset(token)


def stop_if_unwanted() -> None:
    """Ends a job of `run_in_threads` once another has failed, or the user has stopped them."""
    if any(event.is_set() for event in _GIVEN_UP.get()):
        raise CancelledError


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def fits_on_device(size: int) -> bool:
    """Returns whether that many bytes of training rows should be kept on the accelerator."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", UNKNOWN_MEMORY)
    return has_accelerator() and size <= ROWS_FRACTION * limit


@cache
def _mesh(per_process: int) -> Mesh:
    devices = [jax.local_devices(index)[:per_process] for index in range(jax.process_count())]
    return Mesh(np.array(devices).ravel(), ("batch",))


def _place(tree: Any, mesh: Mesh, *axes: str | None) -> Any:
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
        jax.tree.map(np.array, tree),
    )


def _all_reduce(words: np.ndarray) -> np.ndarray:
    # Padding to a power of two keeps the number of compilations small.
    padded = np.zeros((1, max(1 << (len(words) - 1).bit_length(), MIN_WORDS)), np.uint32)
    padded[0, : len(words)] = words
    sharding = NamedSharding(_mesh(1), PartitionSpec("batch"))
    total = _compiled_sum()(jax.make_array_from_process_local_data(sharding, padded))
    return np.asarray(total)[: len(words)]


@cache
def _compiled_sum() -> Any:
    return jax.jit(lambda rows: rows.sum(0), out_shardings=NamedSharding(_mesh(1), PartitionSpec()))
