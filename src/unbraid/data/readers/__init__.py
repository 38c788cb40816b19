"""Reading files. Each format has a module with `NAME`, `recognises` and `read`."""

import os
from collections.abc import Sequence
from pathlib import Path

from unbraid.data.log import Log, join
from unbraid.data.readers import d3rlpy1, flat
from unbraid.data.readers.archives import open_archive
from unbraid.data.trajectories import Source, Trajectories
from unbraid.errors import InputError, naming

PathLike = str | os.PathLike[str]

# The first that recognises a file reads it; `flat` explains what is missing from any other.
ARCHIVE_FORMATS = (d3rlpy1, flat)


def read(
    source: PathLike | Sequence[PathLike], *more: PathLike, action_kind: str | None = None
) -> Trajectories:
    """The episodes of one or more files, joined in order. Formats are told by content.

    Args:
        action_kind: "discrete" or "continuous", in place of what is declared or guessed.
    """
    first = [source] if isinstance(source, str | os.PathLike) else source
    paths = [Path(path).expanduser() for path in (*first, *more)]
    if not paths:
        raise InputError("No data was given. Name at least one file.")
    logs, sources = zip(*map(_read_one, paths), strict=True)
    names = [str(path) for path in paths]
    log = join(logs, names)
    with naming(", ".join(names)):
        return Trajectories(log, action_kind=action_kind, sources=sources)


def _read_one(path: Path) -> tuple[Log, Source]:
    with naming(path), open_archive(path) as archive:
        reader = next(reader for reader in ARCHIVE_FORMATS if reader.recognises(archive))
        return reader.read(archive), Source(str(path.resolve()), reader.NAME)
