"""Flat arrays with a row per step: D4RL's HDF5 files, and `.npz` files laid out alike."""

from dataclasses import replace

from unbraid.data.arrays import as_text, log_from_arrays
from unbraid.data.log import Log
from unbraid.data.readers.archives import Archive
from unbraid.data.spaces import abridged
from unbraid.errors import InputError

NAME = "flat arrays"
REQUIRED = ("observations", "actions")
OPTIONAL = ("rewards", "terminals", "timeouts", "episode_id", "next_observations")


def recognises(archive: Archive) -> bool:
    return True


def read(archive: Archive) -> Log:
    require(archive, *REQUIRED)
    known = [name for name in (*REQUIRED, *OPTIONAL) if name in archive]
    log = log_from_arrays(**{name: archive[name] for name in known})
    metadata, unused = {}, []
    for name in archive.names:
        if name.startswith("episode_") and name not in known:
            values = archive[name]
            if values.shape == log.lengths.shape:
                metadata[name] = as_text(values)
            else:
                unused.append(f"{name} (not one value for each of {len(log.lengths)} episodes)")
        elif name not in known:
            unused.append(name)
    notes = (f"Not used: {abridged(unused)}.",) if unused else ()
    return replace(log, metadata=metadata, notes=log.notes + notes)


def require(archive: Archive, *names: str) -> None:
    for name in names:
        if name not in archive:
            raise InputError(
                f"there is no array named {name!r}. The file holds: "
                f"{abridged(archive.names) or 'nothing'}."
            )
