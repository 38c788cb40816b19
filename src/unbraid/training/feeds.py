"""How batches reach the compiled training loop: from the host, or from rows on the device."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from unbraid.data.stores.lazy import LazyRows
from unbraid.training.devices import DataParallel, fits_on_device
from unbraid.training.samplers import Sampler, sample_rows

BLOCK_BYTES = 2**24


class Gathered(NamedTuple):
    """Batches that the host has gathered. The compiled code does not depend on the log's size."""

    batches: Any  # [step, row, ...]

    def batch(self, index: Array, key: Array, devices: DataParallel) -> Any:
        return jax.tree.map(lambda column: column[index], self.batches)


class Resident(eqx.Module):
    """All the rows, on the device, which samples its own batches and never waits for the host."""

    rows: Any
    sampler: Array
    batch_size: int = eqx.field(static=True)

    def batch(self, index: Array, key: Array, devices: DataParallel) -> Any:
        draws = jax.random.randint(key, (self.batch_size,), 0, len(self.sampler))
        chosen = self.sampler[devices.keep_split(draws)]
        return jax.tree.map(lambda column: column[chosen], self.rows)


class Block(NamedTuple):
    feed: Gathered | Resident
    keys: np.ndarray  # [step, 2]
    steps: int


def blocks_of(
    rows: Any,
    sampler: Sampler,
    batch_size: int,
    seed: int,
    step: int,
    most: int,
    devices: DataParallel,
) -> Iterator[Block]:
    """Yields the blocks from `step` on, without end. None crosses a multiple of `most` steps."""

    def take(indices: np.ndarray) -> Any:
        return jax.tree.map(
            lambda x: x[indices] if isinstance(x, LazyRows) else x.take(indices, 0), rows
        )

    resident, length = _resident(rows, sampler, batch_size, devices), most
    if resident is None:
        row_bytes = sum(column.nbytes for column in jax.tree.leaves(take(np.zeros(1, int))))
        length = int(np.clip(BLOCK_BYTES // (row_bytes * batch_size), 1, most))

    def gathered(rng: np.random.Generator) -> Gathered:
        batches = jax.tree.map(
            lambda column: column.reshape(length, batch_size, *column.shape[1:]),
            take(sample_rows(sampler, rng, length * batch_size)),
        )
        return Gathered(batches)

    while True:
        rng, count = np.random.default_rng([seed, step]), min(length, most - step % most)
        feed = gathered(rng) if resident is None else resident
        yield Block(feed, rng.integers(2**32, size=(length, 2), dtype=np.uint32), count)
        step += count


def _resident(
    rows: Any, sampler: Sampler, batch_size: int, devices: DataParallel
) -> Resident | None:
    arrays = jax.tree.leaves((rows, sampler))
    in_memory = all(type(array) is np.ndarray for array in arrays)
    if not (in_memory and fits_on_device(sum(array.nbytes for array in arrays))):
        return None
    rows, table = devices.replicate((rows, sampler))
    return Resident(rows, table, batch_size)
