"""The two failures that a user is told about without a traceback, and help to word them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """Data, a setting or a path cannot be used. The message names the cause and the remedy."""


class StorageError(InputError):
    """A disk is at fault, and not the job, which can go on once that is mended."""


class EmptyRecordingError(InputError):
    """It is sound, but holds no step. A folder may have such among the others."""


class TrainingError(RuntimeError):
    """A loss stopped being finite."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts `place` before the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Damage surfaces from h5py, PyArrow, zipfile and NumPy as almost any type of exception."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip()[:300] or type(error).__name__
        raise InputError(f"{what} cannot be read ({cause}). Export or copy it again.") from None


def abridged(items: Sequence[object], separator: str = ", ", most: int = 12) -> str:
    shown = separator.join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
