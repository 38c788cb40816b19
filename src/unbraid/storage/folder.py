"""Locking an output folder, and writing files atomically."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from unbraid.errors import InputError, StorageError
from unbraid.storage.manifest import CHECKPOINT, holds_run

LOCK = ".unbraid.lock"
PARTIAL = ".unbraid-partial"
DASHBOARDS = ("tensorboard", "wandb")  # A failed job may have left these folders.
ANOTHER_OUT = "Choose another --out."


@contextmanager
def lock_folder(folder: Path, overwrite: bool, remedy: str = ANOTHER_OUT) -> Iterator[None]:
    """Keeps other jobs out. Any folder that this creates is removed again if it stays empty."""
    with ExitStack() as undo:
        with writing_to(folder, remedy):
            require_free(folder, overwrite)
            for path in (*reversed(folder.parents), folder):
                if not path.exists():
                    path.mkdir(exist_ok=True)
                    undo.callback(_try, path.rmdir)
            try:
                undo.enter_context(FileLock(folder / LOCK, timeout=0))
            except Timeout:
                message = f"{folder} is in use: another run is writing there. {remedy}"
                raise InputError(message) from None
            undo.callback(_try, (folder / LOCK).unlink)
            require_free(folder, overwrite)
        yield


def write_files(folder: Path, files: Mapping[str, bytes], outdated: Sequence[Path] = ()) -> None:
    """Replaces nothing until all the files are on disk. They then appear in the order given."""
    partials = {name: folder / f".{name}{PARTIAL}" for name in files}
    with writing_to(folder), ExitStack() as undo:
        for name, partial in partials.items():
            undo.callback(_try, partial.unlink)
            partial.write_bytes(files[name])
            _sync(partial)
        for path in outdated:
            path.unlink(missing_ok=True)
        for name, partial in partials.items():
            partial.replace(folder / name)


def write_new_file(path: Path, content: bytes) -> None:
    with new_file(path) as partial:
        partial.write_bytes(content)


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, and then renames it to `path`."""
    require_new(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    with writing_to(path, ANOTHER_OUT), ExitStack() as undo:
        undo.callback(_try, partial.unlink)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _sync(partial)
        partial.rename(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a temporary folder to fill, and then moves it to `path`, a new or empty folder."""
    partial = path.resolve().with_name(f".{path.resolve().name}.{os.getpid()}{PARTIAL}")
    with writing_to(path, ANOTHER_OUT), ExitStack() as undo:
        undo.callback(shutil.rmtree, partial, ignore_errors=True)
        if not path.is_dir() or any(path.iterdir()):
            require_new(path)
        partial.mkdir(parents=True)
        yield partial
        if path.is_dir():
            # It may be the working directory, so it must not be replaced.
            for child in partial.iterdir():
                child.rename(path / child.name)
        else:
            partial.rename(path)


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Remove it, or choose another --out.")


def require_free(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, and a run needs a folder. {ANOTHER_OUT}")
    unfinished = (folder / CHECKPOINT).is_dir()
    if unfinished or holds_run(folder):
        if not overwrite:
            advice = "an unfinished run. Pass --resume or" if unfinished else "a run. Pass"
            raise InputError(
                f"{folder} is in use: it holds {advice} --overwrite, or choose another --out."
            )
    elif any(
        path.name not in (LOCK, *DASHBOARDS) and path.suffix != PARTIAL for path in folder.iterdir()
    ):
        raise InputError(
            f"{folder} is in use: it holds files that are not a run, which even --overwrite never "
            "replaces. Choose a new or empty folder."
        )


@contextmanager
def writing_to(path: Path, remedy: str = "") -> Iterator[None]:
    """Turns an `OSError` into a message for the user."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "The disk is full: free some space."
        raise StorageError(f"{path} cannot be written ({error}). {remedy}".rstrip()) from None


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _try(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()
