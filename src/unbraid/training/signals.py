"""Deferring Ctrl-C and SIGTERM until the running stage has saved a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import NoReturn

DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_STATE = SimpleNamespace(pending=0, deferring=False)  # `pending` is a signal number, or 0.


@contextmanager
def stoppable() -> Iterator[None]:
    """Installs Unbraid's signal handlers, unless the program has its own."""
    with ExitStack() as undo:
        if _in_main_thread():
            undo.callback(setattr, _STATE, "pending", 0)
            for number, default in DEFAULT_HANDLERS.items():
                if signal.getsignal(number) == default:
                    signal.signal(number, _handle)
                    undo.callback(signal.signal, number, default)
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Makes a first signal only set `pending`. Only the main thread receives signals."""
    if not _in_main_thread():
        yield
        return
    _STATE.deferring = True
    try:
        yield
    finally:
        _STATE.deferring = False
    if _STATE.pending:
        stop(_STATE.pending)


def pending() -> int:
    return _STATE.pending


def stop(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _handle(number: int, frame: object) -> None:
    previous, _STATE.pending = _STATE.pending, number
    if not _STATE.deferring or previous == number == signal.SIGINT:
        stop(number)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
