"""The two failures that a user is told about without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Data, a setting or a path cannot be used. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """A loss stopped being finite."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts `place` before the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
