"""Writes episodes as a Minari 0.5 dataset in HDF5, with the log's values unchanged."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from unbraid.data.actions import ActionSpace, Continuous, Discrete
from unbraid.data.fields import Field, KeyPath, stack_columns
from unbraid.data.log import Log
from unbraid.data.observations import Part
from unbraid.io.readers.minari import ACTED, BOOKKEEPING, HDF5_FILE, MASK, UNREWARDED

MINARI_VERSION = "0.5.0"


class Leaf(NamedTuple):
    """One array of a nested observation or action."""

    path: KeyPath
    space: dict[str, Any]  # In Minari's JSON format.
    values: np.ndarray
    final: np.ndarray | None
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray  # Applied an episode at a time.


def write_minari(
    folder: Path, name: str, log: Log, space: ActionSpace, segments: np.ndarray
) -> list[str]:
    """Writes an episode for each row (episode, start, stop) of `segments`.

    Returns notes on the values that had to be filled in or converted.
    """
    observations, actions = _observations(log.observations), _actions(log, space)
    starts = log.lengths.cumsum() - log.lengths
    (folder / "data").mkdir()
    with h5py.File(folder / "data" / HDF5_FILE, "w", track_order=True) as file:
        for number, (episode, start, stop) in enumerate(segments.tolist()):
            group = file.create_group(f"episode_{number}")
            rows = starts[episode] + np.arange(start, stop)
            continues = int(stop < log.lengths[episode])
            for leaf in observations:
                final = leaf.values[rows[-1] + continues]
                if leaf.final is not None and not continues:
                    final = leaf.final[episode]
                whole = np.append(leaf.values[rows], [final], 0)
                _store(group, ("observations", *leaf.path), leaf.convert(whole))
            for leaf in actions:
                _store(group, ("actions", *leaf.path), leaf.convert(leaf.values[rows]))
            rewards = np.zeros(len(rows)) if log.rewards is None else log.rewards[rows]
            is_last, terminated = rows == rows[-1], bool(log.terminated[episode] and not continues)
            group["rewards"] = rewards.astype(float)
            group["terminations"] = is_last & terminated
            group["truncations"] = is_last & (not terminated)
            infos = group.create_group("infos")
            for key, flags in ((MASK, log.masks), (ACTED, log.action_known)):
                if flags is not None:
                    infos[key] = flags[np.append(rows, rows[-1] + continues)]
            group.attrs.update(_attributes(log, episode) | {"id": number, "total_steps": len(rows)})
            if len(rows) < log.lengths[episode]:
                group.attrs["source_start"] = start
    stem = re.sub(r"[^-\w]", "_", name)
    metadata = {
        "dataset_id": stem if re.fullmatch(r".+-v\d+", stem) else f"{stem}-v0",
        "minari_version": MINARI_VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(segments),
        "total_steps": int((segments[:, 2] - segments[:, 1]).sum()),
        "dataset_size": round((folder / "data" / HDF5_FILE).stat().st_size / 1e6, 1),
        "observation_space": json.dumps(_space_json(observations)),
        "action_space": json.dumps(_space_json(actions)),
        UNREWARDED: log.rewards is None,
    }
    (folder / "data" / "metadata.json").write_text(json.dumps(metadata))
    images = [field for field in log.observations if field.image]
    notes = []
    if any(leaf.final is None for leaf in observations):
        notes.append("The logs have no final observations, so each episode's last is repeated.")
    if any(field.values.dtype != np.uint8 for field in images):
        notes.append("Floating-point images are written as bytes, from 0 to 255.")
    if any(field.shrunk_from not in ((), field.shape) for field in images):
        notes.append("Large images are written at the reduced size at which they were read.")
    if log.rewards is None:
        notes.append("The logs have no rewards, so they are written as 0.")
    if log.action_known is not None:
        notes.append(f"A missing action is replaced by another, and infos/{ACTED} is false.")
    return notes


def _attributes(log: Log, episode: int) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for name, values in log.metadata.items():
        value = values[episode].replace("\0", "")
        if name == "seed" and value.isdecimal() and int(value) < 2**64:
            attributes[name] = np.uint64(value)
        else:
            # Minari reserves some names, so those get a prefix.
            reserved = name in ("id", "seed", "") or name.startswith(BOOKKEEPING)
            attributes[f"{'own_' * reserved}{_key(name)}"] = value
    return attributes | {"source_episode": episode, "source_episode_id": log.episode_ids[episode]}


def _observations(fields: Sequence[Field]) -> list[Leaf]:
    leaves = []
    for field in fields:
        part = Part.of(field)
        if part.image:
            box = _box(np.zeros(field.shape, int), np.full(field.shape, 255), np.dtype(np.uint8))
            leaves.append(Leaf(field.path, box, field.values, field.final, part.image.in_bytes))
        else:
            ids = [part.categories] * prod(field.shape) if part.categories else []
            leaves += _leaves(field, ids)
    return leaves


def _actions(log: Log, space: ActionSpace) -> list[Leaf]:
    fields, space = log.actions, space.recorded
    if space.one_hot:
        table = stack_columns([field.table for field in fields])
        flags = {"type": "MultiBinary", "n": table.shape[1]}
        return [Leaf((), flags, table, None, partial(np.asarray, dtype=np.int8))]
    if not log.nested_actions and space.kind != "hybrid" and not any(f.strings for f in fields):
        table = stack_columns([field.table for field in fields])
        fields = (Field((), table.reshape(len(table), *space.shape)),)
    leaves, columns = [], iter(space.columns)
    for field in fields:
        cols = [next(columns) for _ in range(prod(field.shape))]
        if len(space.columns) == 1 and not log.nested_actions:
            field = replace(field, path=())
        if len({type(column) for column in cols}) == 1:
            groups = [(field, cols)]
        else:
            # No Minari space is both discrete and continuous, so the columns become a tuple.
            groups = [(Field((*field.path, i), field.table[:, i]), [c]) for i, c in enumerate(cols)]
        for array, group in groups:
            ids = [c.offered or c.values for c in group if isinstance(c, Discrete)]
            leaves += _leaves(array, ids, [c for c in group if isinstance(c, Continuous)])
    return leaves


def _leaves(
    field: Field, ids: Sequence[Sequence[int | str]], ranges: Sequence[Continuous] = ()
) -> list[Leaf]:
    """`ids` lists each column's values if they are discrete. Only actions have `ranges`."""
    if field.strings:
        words = np.array(field.strings, object)
        lengths = [len(word) for word in field.strings]
        text = {"type": "Text", "min_length": min(lengths), "max_length": max(lengths)}
        text["charset"] = "".join(sorted(set("".join(field.strings))))
        paths = [(*field.path, i) if field.shape else field.path for i in range(prod(field.shape))]
        return [Leaf(p, text, field.table[:, i], None, words.take) for i, p in enumerate(paths)]
    if ids:
        low, high = (np.reshape(list(map(end, ids)), field.shape) for end in (min, max))
        low = np.minimum(low, 0)
        kind, key = ("MultiDiscrete", "nvec") if field.shape else ("Discrete", "n")
        dtype: np.dtype = np.dtype(np.int64)
        space = {"type": kind, "dtype": "int64", key: (high - low + 1).tolist()}
        space["start"] = low.tolist()
    else:
        dtype = field.values.dtype if field.values.dtype.kind == "f" else np.dtype(float)
        bounds = [(c.low, c.high) for c in ranges] or [(-np.inf, np.inf)] * prod(field.shape)
        low, high = np.transpose(bounds).reshape(2, *field.shape)
        space = _box(low, high, dtype)
    return [Leaf(field.path, space, field.values, field.final, partial(np.asarray, dtype=dtype))]


def _box(low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> dict[str, Any]:
    bounds = {"low": low.tolist(), "high": high.tolist()}
    return {"type": "Box", "dtype": str(dtype), "shape": low.shape, **bounds}


def _space_json(leaves: Sequence[Leaf], depth: int = 0) -> dict[str, Any]:
    if len(leaves[0].path) == depth:
        return leaves[0].space
    keys = dict.fromkeys(leaf.path[depth] for leaf in leaves)
    groups = ([leaf for leaf in leaves if leaf.path[depth] == key] for key in keys)
    parts = [_space_json(group, depth + 1) for group in groups]
    if list(keys) == list(range(len(keys))):
        return {"type": "Tuple", "subspaces": parts}
    return {"type": "Dict", "subspaces": dict(zip(map(_key, keys), parts, strict=True))}


def _key(key: str | int) -> str:
    """Escapes a key for HDF5, in which a slash separates groups."""
    if isinstance(key, int):
        return f"_index_{key}"
    return key.replace("/", "%2F").replace("\0", "%00")


def _store(group: h5py.Group, path: KeyPath, values: np.ndarray) -> None:
    kind = h5py.string_dtype() if values.dtype == object else None
    group.create_dataset("/".join(map(_key, path)), data=values, dtype=kind)
