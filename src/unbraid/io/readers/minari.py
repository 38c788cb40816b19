"""Reads Minari 0.4 and 0.5 datasets, stored as HDF5, Arrow or Parquet."""

import json
import os
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unbraid.data.fields import MAX_DEPTH, Field, KeyPath, dotted, require_shallow, unflatten
from unbraid.data.images import is_image, unused_image_notes
from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.errors import InputError, naming, reading
from unbraid.io.joining import Episode, log_from_episodes
from unbraid.io.readers.archives import Archive, open_hdf5
from unbraid.io.readers.decoding import decode_images, is_jpeg
from unbraid.io.readers.folders import natural_order
from unbraid.io.tables.cells import is_bytes, is_text, to_array
from unbraid.io.tables.columnar import read_arrow, read_parquet

NAME = "Minari"
HDF5_FILE = "main_data.hdf5"
MASK = "action_mask"
# `unbraid select` adds these keys, because Minari cannot mark missing actions or rewards.
ACTED, UNREWARDED = "action_recorded", "rewards_missing"
BOOKKEEPING = ("total_steps", "total_timesteps", "rewards_", "options")

Spaces = dict[KeyPath, dict[str, Any]]  # Each leaf of a space, as Minari's JSON describes it.
Load = Callable[[str, KeyPath], np.ndarray]  # Loads the array at a path within a column.


def locate(path: Path) -> Path:
    """Returns `path` if it exists, and otherwise the folder of any dataset with that id."""
    home = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    with reading("it"):
        return home / path if not path.exists() and find_root(home / path) else path


def find_root(path: Path) -> Path | None:
    """Returns the `data` folder, given the dataset's folder, `data` itself or the HDF5 file."""
    for folder in (path.parent,) if path.name == HDF5_FILE else (path / "data", path):
        listing = folder / ("metadata.json" if folder.name == "data" else "0/metadata.json")
        if (folder / HDF5_FILE).is_file() or listing.is_file():
            return folder
    return None


def read(root: Path, options: ReadOptions) -> Log:
    metadata = _read_metadata(root)
    try:
        observed = dict(_leaves(json.loads(metadata["observation_space"])))
        action_space = dict(_leaves(json.loads(metadata["action_space"])))
    except RecursionError:
        raise InputError(
            f"a space is nested more than {MAX_DEPTH} deep, which is the limit."
        ) from None
    except KeyError as error:
        raise InputError(
            f"its metadata has no {error}. Name the dataset's folder, or download it again."
        ) from None
    images = [
        path for path in observed if _is_image(observed[path]) and not options.takes(dotted(path))
    ]
    observed = {path: space for path, space in observed.items() if path not in images}
    if not observed:
        raise InputError("nothing is left to observe. Keep one of its images.")
    episodes = _hdf5_episodes if (root / HDF5_FILE).is_file() else _arrow_episodes
    log = log_from_episodes(episodes(root, {"observations": observed, "actions": action_space}))
    if (total := metadata.get("total_steps", log.steps)) != log.steps:
        raise InputError(
            f"its metadata counts {total} steps, but it holds {log.steps}. Download it again."
        )
    if metadata.get(UNREWARDED):
        log = replace(log, rewards=None)
    log = replace(log, unread=tuple(dotted(path) or "observations" for path in images))
    notes = unused_image_notes(log.unread)
    actions = tuple(_apply_space(field, action_space[field.path]) for field in log.actions)
    if log.masks is not None and not any(field.discrete for field in actions):
        log = replace(log, masks=None)
        notes += (f"Not used: {MASK}, as no action is discrete.",)
    observations = tuple(
        # Binary observations need no one-hot encoding.
        f if observed[f.path]["type"] == "MultiBinary" else _apply_space(f, observed[f.path])
        for f in log.observations
    )
    return replace(log, observations=observations, actions=actions, notes=log.notes + notes)


def _read_metadata(root: Path) -> dict[str, Any]:
    if (root / "metadata.json").is_file():
        with reading("metadata.json"):
            return dict(json.loads((root / "metadata.json").read_bytes()))
    with reading(HDF5_FILE), open_hdf5(root / HDF5_FILE) as file:
        return dict(file.attrs)  # Version 0.4 kept it here.


def _leaves(space: dict[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    require_shallow(path)
    parts = space.get("subspaces")
    if parts is None:
        yield path, space
        return
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        yield from _leaves(part, (*path, key))


def _shape(space: dict[str, Any]) -> tuple[int, ...]:
    if space["type"] == "MultiBinary":
        return tuple(np.ravel(space["n"]).tolist())
    return np.shape(space["nvec"]) if "nvec" in space else tuple(space.get("shape", ()))


def _is_image(space: dict[str, Any]) -> bool:
    return is_image(_shape(space), space.get("dtype"))


def _apply_space(field: Field, space: dict[str, Any]) -> Field:
    if space["type"] in ("Box", "Text"):
        return replace(field, discrete=space["type"] == "Text")
    sizes = 2 if space["type"] == "MultiBinary" else space.get("nvec", space.get("n", 0))
    sizes = np.broadcast_to(sizes, field.shape).flat
    starts = np.broadcast_to(space.get("start", 0), field.shape).flat
    ids = tuple(range(start, start + size) for start, size in zip(starts, sizes, strict=True))
    return replace(field, discrete=True, ids=ids)


def _episode(
    name: str, load: Load, spaces: dict[str, Spaces], infos: Container[str], attrs: dict[str, Any]
) -> Episode:
    def load_leaf(column: str, path: KeyPath) -> np.ndarray:
        space, place = spaces[column][path], dotted((column, *path))
        values, shape = load(column, path), _shape(space)
        if _is_image(space) and len(values) and is_jpeg(values[0]):
            with naming(place):
                values = decode_images(values, shape)
        if values.size != len(values) * prod(shape):
            raise InputError(
                f"{place} is not stored in its declared shape, {shape}. Download it again."
            )
        return values.reshape(len(values), *shape)

    def load_tree(column: str) -> Any:
        return unflatten((path, load_leaf(column, path)) for path in spaces[column])

    observations = load_tree("observations")
    masks = load("infos", (MASK,)) if MASK in infos else None
    return Episode(
        id=name,
        observations=observations,
        actions=load_tree("actions"),
        rewards=load("rewards", ()),
        terminated=bool(load("terminations", ())[-1:].any()),
        has_final=True,
        masks=observations[MASK] if (MASK,) in spaces["observations"] else masks,
        action_known=load("infos", (ACTED,))[:-1] if ACTED in infos else None,
        metadata={k: v for k, v in attrs.items() if k != "id" and not k.startswith(BOOKKEEPING)},
    )


def _hdf5_episodes(root: Path, spaces: dict[str, Spaces]) -> Iterator[Episode]:
    with reading(HDF5_FILE), open_hdf5(root / HDF5_FILE) as file:
        archive = Archive(file)
        for name in sorted(file, key=natural_order):
            group = file[name]
            load = partial(_load_hdf5, replace(archive, root=group))
            with naming(name):
                infos, attrs = group.get("infos", ()), dict(group.attrs)
                episode = _episode(name.removeprefix("episode_"), load, spaces, infos, attrs)
            yield episode


def _load_hdf5(archive: Archive, column: str, path: KeyPath) -> np.ndarray:
    keys = [f"_index_{key}" if isinstance(key, int) else key for key in path]
    return archive["/".join([column, *keys])]


def _arrow_episodes(root: Path, spaces: dict[str, Spaces]) -> Iterator[Episode]:
    folders = [path for path in root.iterdir() if path.name.isdecimal()]
    for folder in sorted(folders, key=natural_order):
        with reading(f"the folder of episode {folder.name}"):
            parts = sorted(folder.glob("part-*"), key=natural_order)
            if not parts:
                raise InputError(f"{folder} holds no table. Download it again.")
            # A long episode is written in several parts.
            table = pa.concat_tables(
                read_parquet(part) if part.suffix == ".parquet" else read_arrow(part)
                for part in parts
            )
            infos = table["infos"].type if "infos" in table.column_names else ()
            names = [field.name for field in infos]
            listing = folder / "metadata.json"
            metadata = json.loads(listing.read_bytes()) if listing.is_file() else {}
            episode = _episode(folder.name, partial(_load_arrow, table), spaces, names, metadata)
        yield episode


def _load_arrow(table: pa.Table, column: str, path: KeyPath) -> np.ndarray:
    # The last row holds only the final observation and its infos.
    values = table[column] if column in ("observations", "infos") else table[column][:-1]
    for key in path:
        values = pc.struct_field(values, [str(key)])
    if is_bytes(values) or is_text(values):
        return np.array(values.to_pylist(), object if is_bytes(values) else None)
    return to_array(dotted((column, *path)), values)
