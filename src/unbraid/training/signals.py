"""Ctrl-C and SIGTERM, held back until a stage that is under way has saved its state."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NoReturn

USUAL_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@dataclass
class _Request:
    number: int = 0  # Of the signal.
    held: bool = False


_REQUEST = _Request()


@contextmanager
def stoppable() -> Iterator[None]:
    """A program's own handlers stay as they are."""
    with ExitStack() as undo:
        if _in_main_thread():
            undo.callback(setattr, _REQUEST, "number", 0)
            for number, usual in USUAL_HANDLERS.items():
                if signal.getsignal(number) == usual:
                    signal.signal(number, _handle)
                    undo.callback(signal.signal, number, usual)
        yield


@contextmanager
def holding_back() -> Iterator[None]:
    """Meanwhile a first signal only shows in `requested`. Other threads never get any."""
    if not _in_main_thread():
        yield
        return
    _REQUEST.held = True
    try:
        yield
    finally:
        _REQUEST.held = False
    if _REQUEST.number:
        stop(_REQUEST.number)


def requested() -> int:
    return _REQUEST.number


def stop(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _handle(number: int, frame: object) -> None:
    again, _REQUEST.number = _REQUEST.number, number
    if not _REQUEST.held or again == number == signal.SIGINT:
        stop(number)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
