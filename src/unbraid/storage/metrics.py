"""The metrics that a job records, in `metrics.jsonl`, TensorBoard and Weights & Biases."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unbraid.errors import InputError

METRICS_FILE = "metrics.jsonl"
Curves = dict[str, list[tuple[int, float]]]  # These are (step, loss) pairs by stage.
Writer = Callable[[str, int, dict[str, float]], None]  # It takes a stage, a step and values.
EVENTS_SUFFIX = ".unbraid"  # This marks the event files that Unbraid wrote.


def encode_records(records: list[dict[str, Any]]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


class StepCounter:
    """Counts a stage's steps across all its rounds. A record without `step` adds one step."""

    def __init__(self) -> None:
        self._stages: dict[str, tuple[int, int]] = {}  # The last record's step, and the total.

    def step_of(self, record: dict[str, Any]) -> int:
        stage, step = str(record["stage"]), int(record.get("step", 1))
        before, total = self._stages.get(stage, (0, 0))
        self._stages[stage] = step, total + (step - before if step > before else step)
        return self._stages[stage][1]


def loss_curves(records: list[dict[str, Any]]) -> Curves:
    curves: Curves = {}
    counter = StepCounter()
    for record in records:
        if "loss" in record:
            point = counter.step_of(record), float(record["loss"])
            curves.setdefault(str(record["stage"]), []).append(point)
    return curves


def read_loss_curves(folder: Path) -> Curves:
    try:
        return loss_curves(list(map(json.loads, (folder / METRICS_FILE).read_bytes().splitlines())))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        message = f"{folder}: {METRICS_FILE} is damaged ({error!r}). Copy the run again."
        raise InputError(message) from None


def parse_dashboards(given: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given or ()
    names = [name.strip().lower() for text in texts for name in str(text).split(",")]
    for name in names:
        if name not in OPENERS:
            raise InputError(f"--log takes {' or '.join(OPENERS)}, not {name!r}.")
        if not find_spec(name):
            raise InputError(f"--log {name} needs pip install 'unbraid[{name}]'.")
    return tuple(dict.fromkeys(names))


@contextmanager
def open_dashboards(
    names: Sequence[str], run: Path, settings: Mapping[str, Any]
) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that logs a record. Each dashboard has its own subfolder of `run`."""
    counter = StepCounter()
    with ExitStack() as stack:
        writers = [stack.enter_context(OPENERS[name](run, settings)) for name in names]

        def log_record(record: dict[str, Any]) -> None:
            stage, step = record["stage"], counter.step_of(record)
            numbers = {
                f"{stage}/{key}": float(value)
                for key, value in record.items()
                if isinstance(value, int | float) and key != "step"
            }
            for write in writers:
                write(stage, step, numbers)

        yield log_record


def remove_events(run: Path) -> None:
    for path in (run / "tensorboard").glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"):
        path.unlink()


@contextmanager
def _tensorboard(run: Path, settings: Mapping[str, Any]) -> Iterator[Writer]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    # A resumed job logs all its records again.
    remove_events(run)
    writer = EventFileWriter(str(run / "tensorboard"), flush_secs=5, filename_suffix=EVENTS_SUFFIX)

    def write(stage: str, step: int, numbers: dict[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in numbers.items()]
        writer.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))

    try:
        yield write
    finally:
        writer.close()


@contextmanager
def _wandb(run: Path, settings: Mapping[str, Any]) -> Iterator[Writer]:
    import wandb

    folder, stages = run.resolve(), set()
    try:
        session = wandb.init(
            dir=folder,
            name=f"{folder.parent.name}/{folder.name}",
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
