"""How many gradient steps a stage takes, by default."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CAP: ContextVar[int] = ContextVar("cap", default=2**62)


def default_steps(wanted: int, minimum: int, maximum: int = 2**62) -> int:
    return min(max(wanted, minimum), maximum, _CAP.get())


def steps_for_epochs(rows: int, epochs: int, batch_size: int, minimum: int, maximum: int) -> int:
    return default_steps(epochs * rows // batch_size, minimum, maximum)


@contextmanager
def capped_steps(cap: int) -> Iterator[None]:
    """Caps every stage's default number of steps, so that tests on tiny logs run quickly."""
    token = _CAP.set(cap)
    try:
        yield
    finally:
        _CAP.reset(token)
