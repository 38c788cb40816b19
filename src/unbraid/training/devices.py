"""Several devices and processes. Every process runs the same job, and batches are split."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

EXCHANGED_WORDS = 2**22
MIN_WORDS = 2**8


@dataclass(frozen=True)
class Layout:
    """Where a stage's arrays lie. Without a mesh, on the one device."""

    mesh: Mesh | None

    @classmethod
    def of(cls, batch_size: int) -> "Layout":
        """On as many devices of each process as divide the batch."""
        processes = jax.process_count()
        fitting = (
            each
            for each in range(jax.device_count() // processes, 0, -1)
            if batch_size % (each * processes) == 0
        )
        each = next(fitting, 1)
        return cls(_mesh(each) if each * processes > 1 else None)

    def copies(self, tree: Any) -> Any:
        return jax.device_put(tree) if self.mesh is None else self._placed(tree, PartitionSpec())

    def split(self, batches: Any) -> Any:
        """Each array is [step, row, ...]."""
        if self.mesh is None:
            return batches
        even = jax.tree.leaves(batches)[0].shape[1] % self.mesh.size == 0
        return self._placed(batches, PartitionSpec(None, "batch" if even else None))

    def kept_whole(self, tree: Any) -> Any:
        """Within compiled code."""
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self.mesh, PartitionSpec()))

    def own(self, tree: Any) -> Any:
        """This process's copy."""
        return tree if self.mesh is None else jax.device_put(jax.device_get(tree))

    def _placed(self, tree: Any, spec: PartitionSpec) -> Any:
        assert self.mesh is not None
        sharding = NamedSharding(self.mesh, spec)
        return jax.tree.map(
            lambda each: jax.make_array_from_callback(each.shape, sharding, each.__getitem__),
            jax.tree.map(np.array, tree),
        )


class Processes:
    """Those of `jax.distributed`, or this one alone. All must make the same calls."""

    def __init__(self) -> None:
        self.count, self.index = jax.process_count(), jax.process_index()

    def combined(self, array: np.ndarray) -> np.ndarray:
        """Each entry from the one process in which it is not zero."""
        if self.count == 1:
            return array
        words = np.zeros(-(-array.nbytes // 4), np.uint32)
        words.view(np.uint8)[: array.nbytes] = array.reshape(-1).view(np.uint8)
        for start in range(0, len(words), EXCHANGED_WORDS):
            block = words[start : start + EXCHANGED_WORDS]
            block[:] = _summed(block)
        return words.view(np.uint8)[: array.nbytes].view(array.dtype).reshape(array.shape)

    def broadcast(self, content: bytes, source: int = 0) -> bytes:
        """What process `source` gave."""
        size = self.each(len(content))[source]
        own = np.frombuffer(content if source == self.index else bytes(size), np.uint8)
        return self.combined(own).tobytes()

    def agreed(self, tree: Any) -> Any:
        """The first process's, since the same work need not round alike everywhere."""
        if self.count == 1:
            return tree
        own = jax.tree.map(np.zeros_like if self.index else np.asarray, jax.device_get(tree))
        return jax.device_put(jax.tree.map(self.combined, own))

    def each(self, number: int) -> list[int]:
        """What every process gave."""
        return self.combined(np.int64(number) * (np.arange(self.count) == self.index)).tolist()


def is_lost_peer(error: BaseException) -> bool:
    """JAX has no type of exception for it."""
    words = ("gloo", "nccl", "coordination")
    return jax.process_count() > 1 and any(word in str(error).lower() for word in words)


@cache
def _mesh(each: int) -> Mesh:
    by_process = (jax.local_devices(at)[:each] for at in range(jax.process_count()))
    return Mesh(np.array([device for own in by_process for device in own]), ("batch",))


def _summed(words: np.ndarray) -> np.ndarray:
    # Few sizes, so few compilations.
    padded = np.zeros((1, max(1 << (len(words) - 1).bit_length(), MIN_WORDS)), np.uint32)
    padded[0, : len(words)] = words
    sharding = NamedSharding(_mesh(1), PartitionSpec("batch"))
    return np.asarray(_adder()(jax.make_array_from_process_local_data(sharding, padded)))[
        : len(words)
    ]


@cache
def _adder() -> Any:
    whole = NamedSharding(_mesh(1), PartitionSpec())
    return jax.jit(lambda rows: jnp.sum(rows, 0), out_shardings=whole)
