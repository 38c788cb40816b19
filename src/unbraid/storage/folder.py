"""Claiming an output folder, and putting files into it whole or not at all."""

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
DASHBOARDS = ("tensorboard", "wandb")  # Folders that a job which failed may have left.


@contextmanager
def claim(folder: Path, overwrite: bool, remedy: str = "Choose another --out.") -> Iterator[None]:
    """Keeps other runs out meanwhile. A folder that was made here goes again if it stays empty."""
    with ExitStack() as undo:
        try:
            require_free(folder, overwrite)
            for path in (*reversed(folder.parents), folder):
                if not path.exists():
                    path.mkdir(exist_ok=True)
                    undo.callback(_remove_if_empty, path)
            undo.enter_context(FileLock(folder / LOCK, timeout=0))
            undo.callback(_remove, folder / LOCK)
            require_free(folder, overwrite)
        except Timeout:
            raise InputError(
                f"{folder} is in use: another run is writing there. {remedy}"
            ) from None
        except OSError as error:
            raise InputError(f"{folder} cannot be written ({error}). {remedy}") from None
        yield


def write_files(folder: Path, files: Mapping[str, bytes], outdated: Sequence[Path] = ()) -> None:
    """Nothing is replaced until all are on disk. They then appear in the order given."""
    partials = {name: folder / f".{name}{PARTIAL}" for name in files}
    try:
        for name, content in files.items():
            with partials[name].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in outdated:
            path.unlink(missing_ok=True)
        for name, partial in partials.items():
            partial.replace(folder / name)
    except OSError as error:
        full = " The disk is full: free some space." * (error.errno in (errno.ENOSPC, errno.EDQUOT))
        raise StorageError(f"{folder} cannot be written ({error}).{full}") from None
    finally:
        for partial in partials.values():
            _remove(partial)


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Remove it, or choose another --out.")


def write_new_file(path: Path, content: Callable[[], bytes]) -> None:
    """Asks for the content only once the path is known to be free."""
    require_new(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error}). Choose another --out.") from None
    write_files(path.parent, {path.name: content()})


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields a file to write, which then becomes `path`."""
    require_new(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.rename(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error}). Choose another --out.") from None
    finally:
        _remove(partial)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then takes the place of `path`: a new or an empty folder."""
    partial = path.resolve().with_name(f".{path.resolve().name}.{os.getpid()}{PARTIAL}")
    try:
        if not path.is_dir() or any(path.iterdir()):
            require_new(path)
        partial.mkdir(parents=True)
        yield partial
        if path.is_dir():
            # It may be the working folder, which must stay the one that it is.
            for made in partial.iterdir():
                made.rename(path / made.name)
        else:
            partial.rename(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error}). Choose another --out.") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def require_free(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, and a run needs a folder. Choose another --out.")
    unfinished = (folder / CHECKPOINT).is_dir()
    if unfinished or holds_run(folder):
        if not overwrite:
            held = "an unfinished run. Pass --resume or" if unfinished else "a run. Pass"
            raise InputError(
                f"{folder} is in use: it holds {held} --overwrite, or choose another --out."
            )
    elif any(
        path.name not in (LOCK, *DASHBOARDS) and path.suffix != PARTIAL for path in folder.iterdir()
    ):
        raise InputError(
            f"{folder} is in use: it holds files that are not a run, which even --overwrite never "
            "replaces. Choose a new or empty folder."
        )


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()
