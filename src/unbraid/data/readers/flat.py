"""Flat arrays with a row per step: D4RL's HDF5 files, and `.npz` files laid out alike."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unbraid.data.arrays import log_from_arrays
from unbraid.data.fields import as_text
from unbraid.data.log import Log
from unbraid.data.readers.archives import Archive
from unbraid.data.scratch import scratch
from unbraid.errors import abridged

NAME = "flat arrays"

# What each array may be called. The first that a file has is taken.
SPELLINGS = {
    "observations": ("observations", "obs"),
    "actions": ("actions",),
    "rewards": ("rewards", "reward"),
    "terminals": ("terminals", "terminations", "terminated", "dones", "done"),
    "timeouts": ("timeouts", "truncations", "truncated"),
    "episode_id": ("episode_id", "episode_ids", "episode_index"),
    "next_observations": ("next_observations", "next_obs"),
    "action_mask": ("action_mask", "action_masks", "legal_actions", "infos/action_mask"),
}


def recognises(archive: Archive) -> bool:
    return True


def read(
    archive: Archive,
    spellings: Mapping[str, tuple[str, ...]] = SPELLINGS,
    known: tuple[str, ...] = (),
) -> Log:
    """`known` are the further arrays that the caller reads."""
    found = {"observations": "observations", "actions": "actions"}
    for role, names in spellings.items():
        if present := [name for name in names if name in archive]:
            found[role] = present[0]
    arrays = {role: archive[name] for role, name in found.items()}
    notes = []
    if found.get("terminals") in ("dones", "done"):
        notes.append(f"{found['terminals']} is taken to mark true ends. Add timeouts for others.")
        dones, timeouts = np.ravel(arrays["terminals"]), np.ravel(arrays.get("timeouts", []))
        if dones.shape == timeouts.shape and dones[timeouts != 0].all():
            arrays["terminals"] = scratch().filled(
                len(dones), lambda at: np.where(timeouts[at] != 0, 0, dones[at])
            )
            notes[-1] = f"{found['terminals']} marks a true end wherever there is no time-out."
    log = log_from_arrays(**arrays)
    metadata, unused = {}, []
    for name in archive.names:
        if name in (*found.values(), *known):
            continue
        if not name.startswith("episode_"):
            unused.append(name)
        elif np.shape(values := archive[name]) == log.lengths.shape:
            metadata[name] = as_text(values)
        else:
            unused.append(f"{name} (not one value for each of {len(log.lengths)} episodes)")
    if unused:
        notes.append(f"Not used: {abridged(unused)}.")
    return replace(log, metadata=metadata, notes=(*log.notes, *notes))
