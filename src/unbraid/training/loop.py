"""The one training loop. It knows stages, not algorithms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.stores.history import Column, LazyRows
from unbraid.training import signals
from unbraid.training.devices import Layout, Processes
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Sampler, sample_rows
from unbraid.training.stage_progress import StageProgress

State = TypeVar("State")

CHUNK_STEPS = 250
BLOCK_BYTES = 2**24
MAP_ROWS = 4096


class StepContext(NamedTuple):
    key: Array
    progress: Array  # The share of the stage's steps that are over, for schedules.
    step: Array
    constants: Any


class Update(Protocol[State]):
    """A pure gradient step. Equal updates share their compiled code, so it must be hashable."""

    def __call__(self, state: State, batch: Any, context: StepContext) -> tuple[State, Array]: ...


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    batch_size: int
    seed: int
    # False where a step is too small to be worth splitting. Each process then takes it whole.
    split: bool = True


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
    sampler: Sampler,
    monitor: Monitor,
    advance: Callable[[int], None] | None = None,
    *,
    constants: Any = None,
    watch: Callable[[State], Mapping[str, Array]] | None = None,
) -> State:
    """Runs a stage on batches of `rows`, a tree of columns with a row per step.

    Batches are gathered here, a block of steps at a time, so the compiled code does not depend on
    how many rows there are. `state` is consumed. A stage that is part of a longer job reports to
    that job's bar through `advance`. Every update gets `constants` whole.
    What `watch` returns joins the metrics.
    """
    if advance is None:
        with monitor.progress(stage.name, stage.steps) as own_bar:
            return train(
                stage,
                update,
                state,
                rows,
                sampler,
                monitor,
                own_bar,
                constants=constants,
                watch=watch,
            )
    progress, processes = StageProgress(stage.name, stage.seed, monitor), Processes()
    state = progress.restored(state)
    advance(progress.step)
    if progress.step == stage.steps:
        return state
    layout = Layout.of(stage.batch_size) if stage.split else Layout(None)
    state, constants = layout.copies((state, constants))
    blocks = _blocks(stage, rows, sampler, progress.step)
    upcoming = next(blocks, None)
    with signals.holding_back():
        while upcoming:
            batches, keys, span = upcoming
            state, part = _steps(
                update, layout, state, layout.split(batches), keys, constants, span
            )
            if processes.count > 1:
                # Gathering talks to the other processes too, and must not overtake the steps.
                part.block_until_ready()
            # The device is busy meanwhile.
            upcoming = next(blocks, None)
            progress.add(int(span[1]), float(part))
            if progress.step % CHUNK_STEPS == 0 or not upcoming:
                seen = watch(layout.own(state)) if watch else {}
                progress.record({name: float(value) for name, value in seen.items()})
            advance(int(span[1]))
            signal = max(processes.each(signals.requested()))
            if signal or not upcoming or progress.is_stale():
                progress.save(state)
            if signal:
                # None may leave before the first has saved.
                processes.each(0)
                signals.stop(signal)
    return layout.own(state) if layout.mesh else processes.agreed(state)


def _blocks(
    stage: Stage, rows: Any, sampler: Sampler, done: int
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Batches, keys, and the first step, the number of steps and the stage's."""

    def gathered(picked: np.ndarray) -> Any:
        return jax.tree.map(
            lambda each: each[picked] if isinstance(each, LazyRows) else each.take(picked, 0), rows
        )

    row_bytes = sum(column.nbytes for column in jax.tree.leaves(gathered(np.zeros(1, int))))
    block = int(np.clip(BLOCK_BYTES // (row_bytes * stage.batch_size), 1, CHUNK_STEPS))
    while done < stage.steps:
        count = min(block, CHUNK_STEPS - done % CHUNK_STEPS, stage.steps - done)
        rng = np.random.default_rng([stage.seed, done])
        batches = jax.tree.map(
            lambda column: column.reshape(block, stage.batch_size, *column.shape[1:]),
            gathered(sample_rows(sampler, rng, block * stage.batch_size)),
        )
        keys = rng.integers(2**32, size=(block, 2), dtype=np.uint32)
        yield batches, keys, np.array([done, count, stage.steps], np.int32)
        done += count


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _steps(
    update: Update[State],
    layout: Layout,
    state: State,
    batches: Any,
    keys: Array,
    constants: Any,
    span: Array,
) -> tuple[State, Array]:
    first, count, steps = span

    def step(at: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        batch, number = jax.tree.map(lambda column: column[at], batches), first + at
        key = jax.random.wrap_key_data(keys[at], impl="threefry2x32")
        state, loss = update(
            carry[0], batch, StepContext(key, (number + 0.5) / steps, number, constants)
        )
        return layout.kept_whole((state, carry[1] + loss))

    # A traced bound, where a scan's length is fixed: a last, shorter block compiles nothing new.
    return jax.lax.fori_loop(0, count, step, (state, jnp.zeros(())))


def batched_map(function: Callable[..., Array], *columns: Column) -> np.ndarray:
    """A compiled function of rows, over all of them in blocks of one size."""
    count, results = len(columns[0]), []
    for start in range(0, count, MAP_ROWS):
        block: Any = slice(start, start + MAP_ROWS)
        if block.stop > count:
            block = np.minimum(np.arange(start, block.stop), count - 1)
        results.append(function(*(column[block] for column in columns)))
    return np.concatenate(results)[:count]


def stage_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
