"""Minari 0.4 and 0.5, in HDF5, Arrow or Parquet. An episode has one more observation than steps."""

import json
import os
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unbraid.data.fields import MAX_DEPTH, Field, KeyPath, dotted, nest_of, require_shallow
from unbraid.data.images import is_image, left_out
from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.errors import InputError, naming, reading
from unbraid.io.readers.archives import Archive, open_hdf5
from unbraid.io.readers.decoding import decoded_images, is_jpeg
from unbraid.io.readers.episodes import Episode, log_from_episodes
from unbraid.io.readers.folders import natural_order
from unbraid.io.tables.cells import is_text, listed_numbers
from unbraid.io.tables.columnar import read_arrow, read_parquet

NAME = "Minari"
HDF5_FILE = "main_data.hdf5"
MASK = "action_mask"
# What `unbraid select` adds, since Minari has no way to say that something is missing.
ACTED, UNREWARDED = "action_recorded", "rewards_missing"
BOOKKEEPING = ("total_steps", "total_timesteps", "rewards_", "options")

Spaces = dict[KeyPath, dict[str, Any]]  # The leaves of a space, each as Minari's JSON has it.
Load = Callable[[str, KeyPath], np.ndarray]  # From a column's name, and a path within it.


def located(path: Path) -> Path:
    """The path itself or, where there is none, the folder of the dataset with that id."""
    home = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    with reading("it"):
        return home / path if not path.exists() and root_of(home / path) else path


def root_of(path: Path) -> Path | None:
    """The dataset's `data` folder, from the dataset's own, that one, or the HDF5 file in it."""
    for folder in (path.parent,) if path.name == HDF5_FILE else (path / "data", path):
        listing = folder / ("metadata.json" if folder.name == "data" else "0/metadata.json")
        if (folder / HDF5_FILE).is_file() or listing.is_file():
            return folder
    return None


def read(root: Path, options: ReadOptions) -> Log:
    described = _description(root)
    try:
        seen, done = (
            dict(_leaves(json.loads(described[name])))
            for name in ("observation_space", "action_space")
        )
    except RecursionError:
        raise InputError(
            f"a space is nested more than {MAX_DEPTH} deep, which is the limit."
        ) from None
    except KeyError as error:
        raise InputError(
            f"its metadata has no {error}. Name the dataset's folder, or download it again."
        ) from None
    images = [
        path for path, each in seen.items() if _is_image(each) and not options.takes(dotted(path))
    ]
    seen = {path: space for path, space in seen.items() if path not in images}
    if not seen:
        raise InputError("nothing is left to observe. Keep one of its images.")
    episodes = _hdf5_episodes if (root / HDF5_FILE).is_file() else _arrow_episodes
    log = log_from_episodes(episodes(root, seen, done))
    if (total := described.get("total_steps", log.steps)) != log.steps:
        raise InputError(
            f"its metadata counts {total} steps, but it holds {log.steps}. Download it again."
        )
    if described.get(UNREWARDED):
        log = replace(log, rewards=None)
    log = replace(log, unread=tuple(dotted(path) or "observations" for path in images))
    notes = left_out(log.unread)
    actions = tuple(_declared(each, done[each.path]) for each in log.actions)
    if log.masks is not None and not any(each.discrete for each in actions):
        log, notes = (
            replace(log, masks=None),
            (*notes, f"Not used: {MASK}, as no action is discrete."),
        )
    observations = tuple(
        # A flag is best observed as the 0 or 1 that it is.
        each if seen[each.path]["type"] == "MultiBinary" else _declared(each, seen[each.path])
        for each in log.observations
    )
    return replace(log, observations=observations, actions=actions, notes=log.notes + notes)


def _description(root: Path) -> dict[str, Any]:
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


def _declared(field: Field, space: dict[str, Any]) -> Field:
    if space["type"] in ("Box", "Text"):
        return replace(field, discrete=space["type"] == "Text")
    sizes = 2 if space["type"] == "MultiBinary" else space.get("nvec", space.get("n", 0))
    sizes, starts = (
        np.broadcast_to(each, field.shape).flat for each in (sizes, space.get("start", 0))
    )
    ids = tuple(range(start, start + size) for start, size in zip(starts, sizes, strict=True))
    return replace(field, discrete=True, ids=ids)


def _episode(
    name: str,
    load: Load,
    seen: Spaces,
    done: Spaces,
    infos: Container[str],
    metadata: dict[str, Any],
) -> Episode:
    def loaded(column: str, path: KeyPath, space: dict[str, Any]) -> np.ndarray:
        values, shape = load(column, path), _shape(space)
        if _is_image(space) and len(values) and is_jpeg(values[0]):
            with naming(dotted((column, *path))):
                values = decoded_images(values, shape)
        if values.size != len(values) * prod(shape):
            raise InputError(
                f"{dotted((column, *path))} is not stored in its declared shape, {shape}. "
                "Download it again."
            )
        return values.reshape(len(values), *shape)

    def nested(column: str, spaces: Spaces) -> Any:
        return nest_of((path, loaded(column, path, space)) for path, space in spaces.items())

    observations = nested("observations", seen)
    masks = load("infos", (MASK,)) if MASK in infos else None
    return Episode(
        id=name,
        observations=observations,
        actions=nested("actions", done),
        rewards=load("rewards", ()),
        terminated=bool(load("terminations", ())[-1:].any()),
        has_final=True,
        masks=observations[MASK] if (MASK,) in seen else masks,
        action_known=load("infos", (ACTED,))[:-1] if ACTED in infos else None,
        metadata={
            key: value
            for key, value in metadata.items()
            if key != "id" and not key.startswith(BOOKKEEPING)
        },
    )


def _hdf5_episodes(root: Path, seen: Spaces, done: Spaces) -> Iterator[Episode]:
    with reading(HDF5_FILE), open_hdf5(root / HDF5_FILE) as file:
        archive = Archive(file)
        for name in sorted(file, key=natural_order):
            group = file[name]

            def load(column: str, path: KeyPath, group: h5py.Group = group) -> np.ndarray:
                keys = [f"_index_{key}" if isinstance(key, int) else key for key in path]
                return replace(archive, root=group)["/".join([column, *keys])]

            with naming(name):
                infos = group.get("infos", ())
                episode = _episode(
                    name.removeprefix("episode_"), load, seen, done, infos, dict(group.attrs)
                )
            yield episode


def _arrow_episodes(root: Path, seen: Spaces, done: Spaces) -> Iterator[Episode]:
    folders = [path for path in root.iterdir() if path.name.isdecimal()]
    for folder in sorted(folders, key=natural_order):
        with reading(f"the folder of episode {folder.name}"):
            parts = sorted(folder.glob("part-*"), key=natural_order)
            if not parts:
                raise InputError(f"{folder} holds no table. Download it again.")
            # All batches of all parts: a long episode is written in several.
            table = pa.concat_tables(
                read_parquet(part) if part.suffix == ".parquet" else read_arrow(part)
                for part in parts
            )

            def load(column: str, path: KeyPath, table: pa.Table = table) -> np.ndarray:
                values = (
                    table[column] if column in ("observations", "infos") else table[column][:-1]
                )
                for key in path:
                    values = pc.struct_field(values, [str(key)])
                if pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
                    return np.array(values.to_pylist(), object)
                if is_text(values):
                    return np.array(values.to_pylist())
                return listed_numbers(dotted((column, *path)), values)

            infos = table["infos"].type if "infos" in table.column_names else ()
            names = [field.name for field in infos]
            listing = folder / "metadata.json"
            metadata = json.loads(listing.read_bytes()) if listing.is_file() else {}
            episode = _episode(folder.name, load, seen, done, names, metadata)
        yield episode
