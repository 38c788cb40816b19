"""Reads flat arrays with one row per step, such as D4RL's HDF5 files and `.npz` files."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from unbraid.data.arrays import log_from_arrays
from unbraid.data.fields import as_text
from unbraid.data.log import Log
from unbraid.data.roles import names_a_person
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, abridged
from unbraid.io.readers.archives import Archive

NAME = "flat arrays"

# The accepted names of each array, in order of preference.
ALIASES = {
    "observations": ("observations", "obs"),
    "actions": ("actions",),
    "rewards": ("rewards", "reward"),
    "terminals": ("terminals", "terminations", "terminated", "dones", "done"),
    "timeouts": ("timeouts", "truncations", "truncated"),
    "episode_id": ("episode_id", "episode_ids", "episode_index"),
    "next_observations": ("next_observations", "next_obs"),
    "action_mask": ("action_mask", "action_masks", "legal_actions", "infos/action_mask"),
}


def read(
    archive: Archive, aliases: dict[str, tuple[str, ...]] = ALIASES, known: tuple[str, ...] = ()
) -> Log:
    """Reads the archive. The arrays in `known` are read by the caller, so they get no note."""
    chosen = {"observations": "observations", "actions": "actions"}
    for role, names in aliases.items():
        if present := [name for name in names if name in archive]:
            chosen[role] = present[0]
    arrays = {role: archive[name] for role, name in chosen.items()}
    notes = []
    if chosen.get("terminals") in ("dones", "done"):
        notes.append(f"{chosen['terminals']} is read as termination. Add timeouts for truncation.")
        dones, timeouts = np.ravel(arrays["terminals"]), np.ravel(arrays.get("timeouts", []))
        if dones.shape == timeouts.shape and dones[timeouts != 0].all():
            arrays["terminals"] = current_store().from_blocks(
                len(dones), lambda rows: np.where(timeouts[rows] != 0, 0, dones[rows])
            )
            notes[-1] = f"{chosen['terminals']} marks termination wherever there is no time-out."
    log = log_from_arrays(**arrays)
    others = [name for name in archive.root if name not in (*chosen.values(), *known)]
    return _add_metadata(replace(log, notes=(*log.notes, *notes)), archive, others)


def _add_metadata(log: Log, archive: Archive, names: list[str]) -> Log:
    """Adds metadata from the arrays that have one value per episode or per step."""
    metadata, varying, unused = {}, {}, []
    nested = [name for name in archive.options.metadata if "/" in name and name in archive]
    for name in (*names, *nested):
        values = None
        if name.startswith("episode_") or archive.options.column_role(name) == "metadata":
            values = archive[name]
        elif names_a_person(name):
            with suppress(InputError):  # The user did not ask for it, so an error is not fatal.
                values = archive[name]
        if values is None:
            unused.append(name)
        elif np.shape(values) in (log.lengths.shape, (*log.lengths.shape, 1)):
            metadata[name] = as_text(np.ravel(values))
        elif np.shape(values) in ((log.steps,), (log.steps, 1)):
            ordered = np.ravel(values)[slice(None) if log.origins is None else log.origins]
            lasts = log.lengths.cumsum() - 1
            metadata[name] = as_text(ordered[lasts])
            if row := _first_change(ordered, lasts):
                varying[name] = log.place_of(row)
        else:
            unused.append(f"{name} (not one value for each of {len(log.lengths)} episodes)")
    notes = [f"Not used: {abridged(unused)}."] if unused else []
    if varying:
        changing = abridged([*varying])
        notes.append(f"These change within episodes, and each keeps the last value: {changing}.")
    return replace(log, metadata=metadata, varying=varying, notes=(*log.notes, *notes))


def _first_change(values: np.ndarray, lasts: np.ndarray) -> int | None:
    changes = values[1:] != values[:-1]
    if values.dtype.kind == "f":
        changes &= ~(np.isnan(values[1:]) & np.isnan(values[:-1]))
    changes[lasts[:-1]] = False
    return int(changes.argmax()) + 1 if changes.any() else None
