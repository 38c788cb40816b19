"""The errors that users see without a traceback, and helpers for their messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """Data, a setting or a path cannot be used. The message names the cause and the remedy."""


class StorageError(InputError):
    """A disk is full or faulty. The job can be resumed once that is fixed."""


class EmptyRecordingError(InputError):
    """A recording is valid but has no steps, so it can be skipped within a folder."""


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
    """Raises `InputError` for any exception, since a damaged file can cause almost any type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip()[:300] or type(error).__name__
        raise InputError(f"{what} cannot be read ({cause}). Export or copy it again.") from None


def abridged(items: Sequence[object], separator: str = ", ", limit: int = 12) -> str:
    shown = separator.join(map(str, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
