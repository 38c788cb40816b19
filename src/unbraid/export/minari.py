"""Writing episodes as a Minari 0.5 dataset in HDF5, with the values that the log has."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import h5py
import numpy as np

from unbraid.data.actions import ActionSpace, Continuous, Discrete
from unbraid.data.fields import Field, KeyPath, side_by_side
from unbraid.data.log import Log
from unbraid.data.observations import Part
from unbraid.io.readers.minari import ACTED, BOOKKEEPING, HDF5_FILE, MASK, UNREWARDED

MINARI_VERSION = "0.5.0"


class Leaf(NamedTuple):
    path: KeyPath
    space: dict[str, Any]  # As Minari's JSON has it.
    values: np.ndarray
    final: np.ndarray | None
    stored: Callable[[np.ndarray], np.ndarray] = np.asarray  # Applied an episode at a time.


def write_minari(
    folder: Path, name: str, log: Log, space: ActionSpace, stretches: np.ndarray
) -> list[str]:
    """A stretch is an episode, and a start and a stop within it. Each becomes an episode.

    Returns a note on each thing that Minari needs and the log lacks.
    """
    seen, done = _observations(log.observations), _actions(log, space)
    starts = log.lengths.cumsum() - log.lengths
    (folder / "data").mkdir()
    with h5py.File(folder / "data" / HDF5_FILE, "w", track_order=True) as file:
        for number, (episode, start, stop) in enumerate(stretches.tolist()):
            group = file.create_group(f"episode_{number}")
            rows = starts[episode] + np.arange(start, stop)
            continues = int(stop < log.lengths[episode])
            for leaf in seen:
                final = leaf.values[rows[-1] + continues]
                if leaf.final is not None and not continues:
                    final = leaf.final[episode]
                whole = np.append(leaf.values[rows], [final], 0)
                _store(group, ("observations", *leaf.path), leaf.stored(whole))
            for leaf in done:
                _store(group, ("actions", *leaf.path), leaf.stored(leaf.values[rows]))
            _outcomes(group, log, rows, continues, bool(log.terminated[episode] and not continues))
            group.attrs.update(_attributes(log, episode) | {"id": number, "total_steps": len(rows)})
            if len(rows) < log.lengths[episode]:
                group.attrs["source_start"] = start
    stem = re.sub(r"[^-\w]", "_", name)
    described = {
        "dataset_id": stem if re.fullmatch(r".+-v\d+", stem) else f"{stem}-v0",
        "minari_version": MINARI_VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(stretches),
        "total_steps": int((stretches[:, 2] - stretches[:, 1]).sum()),
        "dataset_size": round((folder / "data" / HDF5_FILE).stat().st_size / 1e6, 1),
        "observation_space": json.dumps(_nested(seen)),
        "action_space": json.dumps(_nested(done)),
        UNREWARDED: log.rewards is None,
    }
    (folder / "data" / "metadata.json").write_text(json.dumps(described))
    lacking = {
        "The logs lack what followed each episode, so its last observation stands twice.": any(
            leaf.final is None for leaf in seen
        ),
        "Images of real numbers are written as bytes, from 0 to 255.": any(
            each.image and each.values.dtype != np.uint8 for each in log.observations
        ),
        "Large images are written as they were read, shrunk.": any(
            each.image and each.shrunk_from not in ((), each.shape) for each in log.observations
        ),
        "The logs have no rewards, so they are written as 0.": log.rewards is None,
        f"Where an action is missing, another stands in, and infos/{ACTED} is false.": (
            log.action_known is not None
        ),
    }
    return [note for note, holds in lacking.items() if holds]


def _outcomes(group: h5py.Group, log: Log, rows: np.ndarray, continues: int, ended: bool) -> None:
    last = rows == rows[-1]
    group["rewards"] = (
        np.zeros(len(rows)) if log.rewards is None else log.rewards[rows].astype(float)
    )
    group["terminations"] = last & ended
    group["truncations"] = last & (not ended)
    infos = group.create_group("infos")
    for key, flags in ((MASK, log.masks), (ACTED, log.action_known)):
        if flags is not None:
            infos[key] = flags[np.append(rows, rows[-1] + continues)]


def _attributes(log: Log, episode: int) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for name, values in log.metadata.items():
        value = values[episode].replace("\0", "")
        if name == "seed" and value.isdecimal() and int(value) < 2**64:
            attributes[name] = np.uint64(value)
        else:
            # Minari gives some names a meaning, and nests those with a slash.
            taken = name in ("id", "seed", "") or name.startswith(BOOKKEEPING)
            attributes[f"{'own_' * taken}{_key(name)}"] = value
    own = {"source_episode": episode, "source_episode_id": log.episode_ids[episode]}
    return attributes | own


def _observations(fields: Sequence[Field]) -> list[Leaf]:
    leaves = []
    for field in fields:
        part = Part.of(field)
        if part.image:
            box = _box(np.zeros(field.shape, int), np.full(field.shape, 255), np.dtype(np.uint8))
            leaves.append(Leaf(field.path, box, field.values, field.final, part.image.in_bytes))
        else:
            ids = [part.categories] * prod(field.shape) if part.categories else None
            leaves += _leaves(field, ids)
    return leaves


def _actions(log: Log, space: ActionSpace) -> list[Leaf]:
    fields, space = log.actions, space.recorded
    if space.one_hot:
        table = side_by_side([field.table for field in fields])
        flags = {"type": "MultiBinary", "n": table.shape[1]}
        return [Leaf((), flags, table, None, partial(np.asarray, dtype=np.int8))]
    if not log.nested_actions and space.kind != "hybrid" and not any(f.words for f in fields):
        table = side_by_side([field.table for field in fields])
        fields = (Field((), table.reshape(len(table), *space.shape)),)
    leaves, columns = [], iter(space.columns)
    for field in fields:
        own = [next(columns) for _ in range(prod(field.shape))]
        if len(space.columns) == 1 and not log.nested_actions:
            field = replace(field, path=())
        if len({type(column) for column in own}) == 1:
            ids = [each.offered or each.values for each in own if isinstance(each, Discrete)]
            leaves += _leaves(
                field, ids or None, [each for each in own if isinstance(each, Continuous)]
            )
            continue
        # No Minari space mixes ids and amounts, so each column becomes an entry of a tuple.
        for at, column in enumerate(own):
            single = Field((*field.path, at), field.table[:, at])
            if isinstance(column, Discrete):
                leaves += _leaves(single, [column.offered or column.values])
            else:
                leaves += _leaves(single, None, [column])
    return leaves


def _leaves(
    field: Field, ids: Sequence[Sequence[int | str]] | None, ranges: Sequence[Continuous] = ()
) -> list[Leaf]:
    """`ids` are each column's, where they are discrete. Only actions have `ranges`."""
    if field.words:
        words = np.array(field.words, object)
        lengths = [len(word) for word in field.words]
        text = {"type": "Text", "min_length": min(lengths), "max_length": max(lengths)}
        text["charset"] = "".join(sorted(set("".join(field.words))))
        paths = (
            [(*field.path, at) for at in range(prod(field.shape))] if field.shape else [field.path]
        )
        return [
            Leaf(path, text, field.table[:, at], None, words.take) for at, path in enumerate(paths)
        ]
    if ids:
        low, high = (np.reshape([end(each) for each in ids], field.shape) for end in (min, max))
        low = np.minimum(low, 0)
        kind, key = ("MultiDiscrete", "nvec") if field.shape else ("Discrete", "n")
        space = {
            "type": kind,
            "dtype": "int64",
            key: (high - low + 1).tolist(),
            "start": low.tolist(),
        }
        return [
            Leaf(field.path, space, field.values, field.final, partial(np.asarray, dtype=np.int64))
        ]
    dtype = field.values.dtype if field.values.dtype.kind == "f" else np.dtype(float)
    bounds = [(each.low, each.high) for each in ranges] or [(-np.inf, np.inf)] * prod(field.shape)
    low, high = (each.reshape(field.shape) for each in np.transpose(bounds))
    stored = partial(np.asarray, dtype=dtype)
    return [Leaf(field.path, _box(low, high, dtype), field.values, field.final, stored)]


def _box(low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> dict[str, Any]:
    bounds = {"low": low.tolist(), "high": high.tolist()}
    return {"type": "Box", "dtype": str(dtype), "shape": low.shape, **bounds}


def _nested(leaves: Sequence[Leaf], depth: int = 0) -> dict[str, Any]:
    if len(leaves[0].path) == depth:
        return leaves[0].space
    keys = dict.fromkeys(leaf.path[depth] for leaf in leaves)
    parts = [
        _nested([each for each in leaves if each.path[depth] == key], depth + 1) for key in keys
    ]
    if list(keys) == list(range(len(keys))):
        return {"type": "Tuple", "subspaces": parts}
    return {"type": "Dict", "subspaces": dict(zip(map(_key, keys), parts, strict=True))}


def _key(key: str | int) -> str:
    """In HDF5 a slash nests."""
    return (
        f"_index_{key}" if isinstance(key, int) else re.sub("[/\0]", lambda m: quote(m[0], ""), key)
    )


def _store(group: h5py.Group, path: KeyPath, values: np.ndarray) -> None:
    kind = h5py.string_dtype() if values.dtype == object else None
    group.create_dataset("/".join(map(_key, path)), data=values, dtype=kind)
