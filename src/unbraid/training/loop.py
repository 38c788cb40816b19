"""The one training loop. It knows stages, not algorithms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.errors import TrainingError
from unbraid.training.monitor import Monitor

State = TypeVar("State")

CHUNK_STEPS = 250
BLOCK_BYTES = 2**24
SWEEP_ROWS = 4096


class Tick(NamedTuple):
    key: Array
    done: Array  # The share of the stage's steps that are over, for schedules.
    number: Array
    lookup: Any


class Update(Protocol[State]):
    """A pure gradient step. Equal updates share their compiled code, so it must be hashable."""

    def __call__(self, state: State, batch: Any, tick: Tick) -> tuple[State, Array]: ...


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    batch_size: int
    seed: int


class Sizes(NamedTuple):
    hidden: tuple[int, ...]
    steps: int
    batch_size: int

    def stage(self, name: str, rng: np.random.Generator) -> Stage:
        return Stage(name, self.steps, self.batch_size, stage_seed(rng))


def train(
    stage: Stage,
    update: Update[State],
    state: State,
    rows: Any,
    draws: np.ndarray,
    monitor: Monitor,
    advance: Callable[[int], None] | None = None,
    *,
    lookup: Any = None,
    watch: Callable[[State], Mapping[str, Array]] | None = None,
) -> State:
    """Runs a stage on batches of `rows`, a tree of arrays with a row per step.

    A batch is the rows at uniformly drawn entries of `draws`, so a row's weight is how often it
    stands there. Batches are gathered here, a block of steps at a time, so the compiled code does
    not depend on how many rows there are. `state` is consumed. A stage that is
    part of a longer job reports to that job's bar through `advance`. `lookup` reaches every
    update whole, for it to index itself. What `watch` returns joins the metrics.
    """
    if advance is None:
        with monitor.progress(stage.name, stage.steps) as own_bar:
            return train(
                stage, update, state, rows, draws, monitor, own_bar, lookup=lookup, watch=watch
            )
    lookup = jax.device_put(lookup)
    row_bytes = sum(column[:1].nbytes for column in jax.tree.leaves(rows))
    block = int(np.clip(BLOCK_BYTES // (row_bytes * stage.batch_size), 1, CHUNK_STEPS))
    for start in range(0, stage.steps, CHUNK_STEPS):
        stop, total = min(start + CHUNK_STEPS, stage.steps), 0.0
        for first in range(start, stop, block):
            rng = np.random.default_rng([stage.seed, first])
            picked = draws[rng.integers(len(draws), size=(block, stage.batch_size))]
            batches = jax.tree.map(partial(np.take, indices=picked, axis=0), rows)
            keys = rng.integers(2**32, size=(block, 2), dtype=np.uint32)
            span = np.array([first, min(block, stop - first), stage.steps], np.int32)
            state, part = _steps(update, state, batches, keys, lookup, span)
            total += float(part)
        loss = total / (stop - start)
        if not np.isfinite(loss):
            raise TrainingError(
                f"The loss of '{stage.name}' became {loss} between steps {start} and {stop}, so "
                "training stopped. Lower the learning rate, or look for extreme values in the data."
            )
        seen = {name: float(value) for name, value in watch(state).items()} if watch else {}
        monitor.record(stage.name, step=stop, loss=loss, **seen)
        advance(stop - start)
    return state


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def _steps(
    update: Update[State], state: State, batches: Any, keys: Array, lookup: Any, span: Array
) -> tuple[State, Array]:
    first, count, steps = span

    def step(at: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        batch, number = jax.tree.map(lambda column: column[at], batches), first + at
        key = jax.random.wrap_key_data(keys[at], impl="threefry2x32")
        state, loss = update(carry[0], batch, Tick(key, (number + 0.5) / steps, number, lookup))
        return state, carry[1] + loss

    # A traced bound, where a scan's length is fixed: a last, shorter block compiles nothing new.
    return jax.lax.fori_loop(0, count, step, (state, jnp.zeros(())))


def sweep(function: Callable[..., Array], *columns: np.ndarray) -> np.ndarray:
    """A compiled function of rows, over all of them in blocks of one size."""
    count, results = len(columns[0]), []
    for start in range(0, count, SWEEP_ROWS):
        block: Any = slice(start, start + SWEEP_ROWS)
        if block.stop > count:
            block = np.minimum(np.arange(start, block.stop), count - 1)
        results.append(function(*(column[block] for column in columns)))
    return np.concatenate(results)[:count]


def draw_table(weights: np.ndarray) -> np.ndarray:
    """Row numbers, each as often as its weight says, to within one (systematic resampling)."""
    size = max(4 * len(weights), 2**16)
    marks = np.cumsum(weights, dtype=float)
    counts = np.diff(np.round(marks * (size / marks[-1])).astype(np.int64), prepend=0)
    return np.repeat(np.arange(len(weights), dtype=np.int32), counts)


def stage_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
