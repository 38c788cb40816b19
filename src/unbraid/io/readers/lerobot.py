"""LeRobot 2 and 3. Rows are grouped by their own columns: the metadata's ranges can be wrong."""

import json
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from msgspec import structs

from unbraid.data.fields import Field
from unbraid.data.images import left_out
from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.errors import InputError, abridged, naming, reading
from unbraid.io.readers.cameras import data_parts, lerobot_cameras
from unbraid.io.readers.robomimic import as_robot_actions
from unbraid.io.tables.cells import YES
from unbraid.io.tables.columnar import read_parquet
from unbraid.io.tables.convert import log_from_table
from unbraid.io.tables.files import Sheet

NAME = "LeRobot"
ROLES = {
    "episode_index": "episode",
    "frame_index": "step",
    "task_index": "metadata",
    "action": "action",
    "next.reward": "reward",
    # Never a boundary: it may be up at every successful frame. Its last value says how it ended.
    "next.done": "metadata",
    "next.success": "metadata",
}


def recognises(folder: Path) -> bool:
    return (folder / "meta" / "info.json").is_file()


def read(folder: Path, options: ReadOptions) -> Log:
    with reading("meta/info.json"):
        info = json.loads((folder / "meta" / "info.json").read_bytes())
        features = info["features"]
        images = [name for name, each in features.items() if each["dtype"] in ("image", "video")]
    table = _frames(folder, images)
    roles = {name: _role(name, table.column_names) for name in table.column_names}
    own = structs.replace(options, columns=roles | options.columns)
    log = log_from_table(Sheet.of(table, NAME), own)

    cameras, unread = lerobot_cameras(folder, info, sorted(images), table, options)
    order = slice(None) if log.origins is None else log.origins
    notes = [note for why, names in unread.items() for note in left_out(names, why)]
    if not log.observations and not cameras and notes:
        raise InputError(f"nothing is left to observe. {' '.join(notes)}")
    spare = [n for n, role in log.roles.items() if role == "ignore" and not options.role_of(n)]
    if spare := [name for name in spare if name not in ("index", "timestamp")]:
        notes.append(f"Not used: {abridged(spare)}. Override with --column NAME=observation.")
    declared = info.get("total_episodes"), info.get("total_frames")
    if None not in declared and declared != (len(log.lengths), log.steps):
        notes.append(
            f"meta/info.json counts {declared[0]} episodes and {declared[1]} frames, but data/ "
            f"holds {len(log.lengths)} and {log.steps}. The download may be incomplete."
        )
    metadata = dict(log.metadata)
    ends = [each.casefold() in YES for each in metadata.pop("next.done", [])]
    if "task_index" in metadata and (tasks := _tasks(folder / "meta")):
        metadata["task"] = [tasks.get(each, "") for each in metadata["task_index"]]
    log = replace(
        log,
        observations=(
            *(_labelled(each, features) for each in log.observations),
            *(each.at(order) for each in cameras),
        ),
        unread=tuple(name for names in unread.values() for name in names),
        actions=tuple(_labelled(each, features) for each in log.actions),
        terminated=np.array(ends) if ends else log.terminated,
        metadata=metadata,
        notes=(*log.notes, *notes),
    )
    return log if any(each.discrete is not None for each in log.actions) else as_robot_actions(log)


def _role(name: str, names: list[str]) -> str:
    if name.startswith("observation"):
        return "observation"
    if name.startswith("action.") and "action" not in names:
        return "action"
    return ROLES.get(name, "ignore")


def _frames(folder: Path, images: list[str]) -> pa.Table:
    tables = []
    for path in data_parts(folder):
        with naming(path.relative_to(folder)), reading("the file"):
            names = pyarrow.parquet.read_schema(path).names
            if missing := {"episode_index", "frame_index"} - set(names):
                raise InputError(f"it has no column {min(missing)}. Download it again.")
            tables.append(read_parquet(path, [name for name in names if name not in images]))
    if not tables:
        raise InputError("data/ holds no Parquet files. Download the dataset's data too.")
    return pa.concat_tables(tables, promote_options="permissive")


def _tasks(meta: Path) -> dict[str, str]:
    with reading("the list of tasks in meta/"):
        if (meta / "tasks.parquet").is_file():
            rows = read_parquet(meta / "tasks.parquet").to_pylist()
        elif (meta / "tasks.jsonl").is_file():
            lines = (meta / "tasks.jsonl").read_bytes().splitlines()
            rows = [json.loads(line) for line in lines if line.strip()]
        else:
            return {}
        # Early version 3 kept the text as a pandas index.
        return {str(r["task_index"]): str(r.get("task", r.get("__index_level_0__"))) for r in rows}


def _labelled(field: Field, features: dict[str, Any]) -> Field:
    """The names of its dimensions are a list, a list in a list, or a list in a dict."""
    names = features.get(field.name, {}).get("names") or []
    nested = list(names.values()) if isinstance(names, dict) else names
    flat = [str(name) for each in nested for name in np.ravel(each)]
    return replace(field, labels=tuple(flat)) if len(flat) == prod(field.shape) > 1 else field
