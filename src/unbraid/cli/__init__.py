"""The command line's entry point. It imports nothing until Ctrl-C is taken care of."""

import sys


def main() -> None:
    try:
        from unbraid.cli.interrupts import interruptible

        with interruptible():
            _run()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)


def _run() -> None:
    import atexit
    import gc
    import io
    import threading

    from unbraid.cli.caches import compilation_cache, protect_bytecode

    protect_bytecode()
    gc.set_threshold(100_000)  # Imports and tracing make millions of objects that stay alive.
    atexit.register(gc.freeze)  # Collecting them on the way out would take over a second.
    from unbraid.cli.commands import app
    from unbraid.errors import NO_ROOM, InputError, TrainingError, describe_os_error

    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may not cover the characters in a log's names.
        sys.stdout.reconfigure(errors="backslashreplace")
    # TensorBoard's thread prints a full disk's error, which the main thread then gets too.
    report = threading.excepthook
    threading.excepthook = lambda event: (
        None if getattr(event.exc_value, "errno", None) in NO_ROOM else report(event)
    )
    try:
        with compilation_cache():
            try:
                app(prog_name="unbraid")
            finally:
                _flush_output()
    except (InputError, TrainingError, OSError) as error:
        message = describe_os_error(error) if isinstance(error, OSError) else error
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(1 if isinstance(error, TrainingError) else 2)
    finally:
        threading.excepthook = report


def _flush_output() -> None:
    """The output may go to a full disk. Python would find that out too late, as it exits."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        sys.stdout = None
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        raise


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module 'unbraid.cli' has no attribute {name!r}")
    from unbraid.cli.commands import app

    return app
