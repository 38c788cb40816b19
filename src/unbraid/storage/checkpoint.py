"""The folder inside an unfinished run that holds its checkpoints, and which job they are of."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from unbraid.errors import InputError, StorageError
from unbraid.storage.folder import PARTIAL, write_files
from unbraid.storage.manifest import CHECKPOINT, Job

NAME = "job.json"


class Header(Struct, frozen=True):
    job: Job
    memory: int  # It decides how a large log is drawn from, so a resumed job keeps it.


@dataclass(frozen=True)
class Checkpoint:
    run: Path

    @property
    def folder(self) -> Path:
        return self.run / CHECKPOINT

    def header(self) -> Header | None:
        if not (self.folder / NAME).is_file():
            return None
        try:
            return msgspec.json.decode((self.folder / NAME).read_bytes(), type=Header)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise InputError(
                f"{self.folder / NAME} is damaged ({error}). Start again with --overwrite."
            ) from None

    def begin(self, header: Header) -> None:
        self.remove()
        try:
            self.folder.mkdir()
        except OSError as error:
            raise StorageError(f"{self.run} cannot be written ({error}).") from None
        write_files(self.folder, {NAME: msgspec.json.format(msgspec.json.encode(header))})

    def read(self, name: str) -> bytes:
        path = self.folder / f"{name}.safetensors"
        try:
            return path.read_bytes() if path.exists() else b""
        except OSError as error:
            raise StorageError(f"{path} cannot be read ({error}).") from None

    def write(self, name: str, content: bytes) -> None:
        write_files(self.folder, {f"{name}.safetensors": content})

    def keep_only(self, name: str) -> None:
        for path in self.folder.iterdir():
            if path.name not in (NAME, f"{name}.safetensors"):
                path.unlink()

    def remove(self) -> None:
        """It is renamed first, so that a kill cannot leave half of one."""
        doomed = self.run / f".{CHECKPOINT}{PARTIAL}"
        shutil.rmtree(doomed, ignore_errors=True)
        with suppress(FileNotFoundError):
            self.folder.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)
