"""How many gradient steps a stage takes, by default."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import ceil

from unbraid.data.trajectories import Trajectories

USUAL_BATCH_SIZE = 256
_CAP: ContextVar[int] = ContextVar("cap", default=2**62)
_MINIMUM_FACTOR: ContextVar[float] = ContextVar("minimum factor", default=1.0)
WIDE_COLUMNS = 256
ROWS_PER_COLUMN = 8
LEAST_FACTOR = 1 / 8


def default_steps(wanted: int, minimum: int, maximum: int = 2**62) -> int:
    return min(max(wanted, ceil(minimum * _MINIMUM_FACTOR.get())), maximum, _CAP.get())


def steps_for_epochs(rows: int, epochs: int, batch_size: int, minimum: int, maximum: int) -> int:
    """A batch above the usual size gives better gradients, but needs about as many steps."""
    return default_steps(epochs * rows // min(batch_size, USUAL_BATCH_SIZE), minimum, maximum)


@contextmanager
def minimums_for(data: Trajectories) -> Iterator[None]:
    """Lowers the stages' minimums for few rows of many columns, which a network soon fits."""
    columns = data.state_size + sum(data.action_space.output_sizes)
    factor = data.steps / (ROWS_PER_COLUMN * columns) if columns > WIDE_COLUMNS else 1
    token = _MINIMUM_FACTOR.set(min(max(factor, LEAST_FACTOR), 1))
    try:
        yield
    finally:
        _MINIMUM_FACTOR.reset(token)


@contextmanager
def capped_steps(cap: int) -> Iterator[None]:
    """Caps every stage's default number of steps, so that tests on tiny logs run quickly."""
    token = _CAP.set(cap)
    try:
        yield
    finally:
        _CAP.reset(token)
