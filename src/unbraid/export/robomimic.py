"""Writes a copy of a robomimic file, with masks that select some of its demos."""

import shutil
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import h5py
import numpy as np

from unbraid.errors import InputError

VALIDATION_FRACTION = 0.1


def masks_of(name: str, demos: Sequence[str], seed: int) -> dict[str, list[str]]:
    """Returns a mask and its training and validation split, named as robomimic names them."""
    n_valid = max(round(VALIDATION_FRACTION * len(demos)), 1) if len(demos) > 1 else 0
    valid = np.random.default_rng(seed).permutation(len(demos)) < n_valid
    return {
        name: list(demos),
        f"{name}_train": list(compress(demos, ~valid)),
        f"{name}_valid": list(compress(demos, valid)),
    }


def write_masked_copy(source: Path, out: Path, masks: dict[str, list[str]]) -> list[str]:
    """Returns the names of any existing masks that the new ones replace in the copy."""
    shutil.copyfile(source, out)
    with h5py.File(out, "r+") as file:
        if not isinstance(file.get("mask", getlink=True), h5py.HardLink | None):
            raise InputError(
                f"{source}: mask is a link, so writing to it could change another file."
            )
        group = file.require_group("mask")
        replaced = [name for name in masks if name in group]
        for name in replaced:
            del group[name]
        for name, demos in masks.items():
            group[name] = np.array([demo.encode() for demo in demos], "S")
    return replaced
