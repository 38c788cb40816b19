"""The training loop that every algorithm uses."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.stores.lazy import Column
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers
from unbraid.training import signals
from unbraid.training.checkpoints import StageProgress
from unbraid.training.devices import DataParallel, Processes, stop_if_unwanted
from unbraid.training.early_stopping import shortened
from unbraid.training.feeds import Gathered, Resident, blocks_of
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Sampler

RECORD_EVERY = 250
MAP_ROWS = 4096
SAMPLING_STREAM = 2**30  # No update derives this key for itself.


class StepContext(NamedTuple):
    key: Array
    progress: Array  # The fraction of the stage that is complete, for schedules.
    step: Array
    constants: Any


State = TypeVar("State")
# A pure gradient step, which returns the next state and the loss. It must be hashable, because
# equal updates share their compiled code.
Update = Callable[[State, Any, StepContext], tuple[State, Array]]


class Stage(NamedTuple):
    name: str
    steps: int
    batch_size: int
    seed: int
    split: bool = True  # False if a batch is too small to be worth splitting over devices.


class Trainer(NamedTuple):
    """Creates networks of one size, and trains each as a stage."""

    hidden: tuple[int, ...]
    steps: int
    batch_size: int
    rng: np.random.Generator
    monitor: Monitor

    def network(self, inputs: int, outputs: int) -> Layers:
        return init_layers((inputs, *self.hidden, outputs), self.rng)

    def train(
        self, name: str, update: Update[State], state: State, rows: Any, sampler: Sampler, **kw: Any
    ) -> State:
        stage = Stage(name, self.steps, self.batch_size, stage_seed(self.rng))
        return train(stage, update, state, rows, sampler, self.monitor, **kw)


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
    metrics: Callable[[State], Mapping[str, Array | float]] | None = None,
) -> State:
    """Runs a stage on batches of `rows`, a tree of arrays, and returns the final state.

    JAX reuses the memory of `state`, so do not use it again. Updates receive `constants`. `advance`
    moves the progress bar of a longer job, and `metrics` gives extra values to record. If one of
    them is a `held_out_loss`, the stage ends soon after that has settled.
    """
    progress, processes = StageProgress(stage.name, stage.seed, monitor), Processes()
    with nullcontext(advance) if advance else monitor.progress(stage.name, stage.steps) as advance:
        state = progress.restore(state)
        advance(progress.step)

        def length() -> int:
            return processes.all_gather(shortened(stage.steps, progress.records))[0]

        if progress.step >= (steps := length()):
            advance(stage.steps - steps)
            return state
        devices = DataParallel.of(stage.batch_size) if stage.split else DataParallel(None)
        state, constants = devices.replicate((state, constants))
        sizes = stage.batch_size, stage.seed, progress.step, RECORD_EVERY
        blocks = blocks_of(rows, sampler, *sizes, devices)
        block = next(blocks)
        with signals.deferred():
            while progress.step < steps:
                feed, keys, count = block.feed, block.keys, min(block.steps, steps - progress.step)
                feed = devices.shard(feed) if isinstance(feed, Gathered) else feed
                span = np.array([progress.step, count, steps], np.int32)
                state, loss = _run_block(update, devices, state, feed, keys, constants, span)
                if processes.count > 1:
                    # Sampling also uses the network, and must not overlap the updates' messages.
                    loss.block_until_ready()
                if not (is_last := progress.step + count == steps):
                    block = next(blocks)  # The device trains while this is sampled.
                progress.add(count, float(loss))
                if progress.step % RECORD_EVERY == 0 or is_last:
                    values = metrics(devices.local_copy(state)) if metrics else {}
                    progress.record({name: float(value) for name, value in values.items()})
                    steps = length() if metrics else steps
                advance(count + is_last * (stage.steps - steps))
                signal = max(processes.all_gather(signals.pending()))
                progress.save(state, force=bool(signal) or is_last)
                if signal:
                    processes.all_gather(0)  # No process may exit before the first has saved.
                    signals.stop(signal)
                stop_if_unwanted()
        return devices.local_copy(state) if devices.mesh else processes.synchronise(state)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _run_block(
    update: Update[State],
    devices: DataParallel,
    state: State,
    feed: Gathered | Resident,
    keys: Array,
    constants: Any,
    span: Array,
) -> tuple[State, Array]:
    first, count, steps = span

    def run_step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        step, key = first + index, jax.random.wrap_key_data(keys[index], impl="threefry2x32")
        batch = feed.batch(index, jax.random.fold_in(key, SAMPLING_STREAM), devices)
        context = StepContext(key, (step + 0.5) / steps, step, constants)
        state, loss = update(carry[0], batch, context)
        return devices.keep_replicated((state, carry[1] + loss))

    # Unlike a scan, this loop needs no new compilation for a shorter last block.
    return jax.lax.fori_loop(0, count, run_step, (state, jnp.zeros(())))


def batched_map(function: Callable[..., Array], *columns: Column) -> np.ndarray:
    """Applies a compiled function to all rows, in padded blocks so that it compiles once."""
    count, results = len(columns[0]), []
    for start in range(0, count, MAP_ROWS):
        block: Any = slice(start, start + MAP_ROWS)
        if block.stop > count:
            block = np.minimum(np.arange(start, block.stop), count - 1)
        results.append(function(*(column[block] for column in columns)))
    return np.concatenate(results)[:count]


def stage_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
