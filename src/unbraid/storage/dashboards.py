"""A job's metrics, as they come, in TensorBoard or in Weights & Biases."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unbraid.errors import InputError
from unbraid.storage.records import StepCounter

Write = Callable[[str, int, dict[str, float]], None]  # A stage, its step, and its values.
EVENTS = ".unbraid"  # The ending of our own files of events.


def checked_dashboards(given: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given or ()
    names = [name.strip().lower() for text in texts for name in str(text).split(",")]
    for name in names:
        if name not in OPENERS:
            raise InputError(f"--log takes {' or '.join(OPENERS)}, not {name!r}.")
        if not find_spec(name):
            raise InputError(f"--log {name} needs pip install 'unbraid[{name}]'.")
    return tuple(dict.fromkeys(names))


@contextmanager
def dashboards(
    names: Sequence[str], run: Path, settings: Mapping[str, Any]
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields what takes each record. Each dashboard keeps a folder of its name in the run."""
    counter = StepCounter()
    with ExitStack() as stack:
        writers = [stack.enter_context(OPENERS[name](run, settings)) for name in names]

        def take(record: dict[str, Any]) -> None:
            stage, step = record["stage"], counter.step_of(record)
            numbers = {
                f"{stage}/{key}": float(value)
                for key, value in record.items()
                if isinstance(value, int | float) and key != "step"
            }
            for write in writers:
                write(stage, step, numbers)

        yield take


def remove_events(run: Path) -> None:
    for earlier in (run / "tensorboard").glob(f"events.out.tfevents.*{EVENTS}"):
        earlier.unlink()


@contextmanager
def _tensorboard(run: Path, settings: Mapping[str, Any]) -> Iterator[Write]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    # A resumed job tells all its records again.
    remove_events(run)
    writer = EventFileWriter(str(run / "tensorboard"), flush_secs=5, filename_suffix=EVENTS)

    def write(stage: str, step: int, numbers: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in numbers.items()]
        writer.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))

    try:
        yield write
    finally:
        writer.close()


@contextmanager
def _wandb(run: Path, settings: Mapping[str, Any]) -> Iterator[Write]:
    import wandb

    place, stages = run.resolve(), set()
    try:
        session = wandb.init(
            dir=place,
            name=f"{place.parent.name}/{place.name}",
            config=dict(settings),
            reinit="create_new",
            settings=wandb.Settings(console="off"),
        )
    except wandb.Error as error:
        raise InputError(
            f"Weights & Biases cannot start ({error}). Run wandb login, or set WANDB_MODE=offline."
        ) from None

    def write(stage: str, step: int, numbers: dict[str, float]) -> None:
        if stage not in stages:
            stages.add(stage)
            session.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        session.log({f"{stage}/step": step, **numbers})

    with session:
        yield write


OPENERS = {"tensorboard": _tensorboard, "wandb": _wandb}
