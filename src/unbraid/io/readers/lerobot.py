"""Reads LeRobot 2 and 3 datasets, whose cameras are videos or PNG images in the tables.

Episodes come from the table's own columns, because the ranges in the metadata can be wrong.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from msgspec import structs

from unbraid.data.fields import Field
from unbraid.data.images import MAX_SIDE, ImageSpec, unused_image_notes
from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, abridged, naming, reading
from unbraid.io.limits import check_size
from unbraid.io.readers.decoding import decode_image
from unbraid.io.readers.folders import natural_order
from unbraid.io.readers.robomimic import as_robot_actions
from unbraid.io.tables.cells import YES
from unbraid.io.tables.columnar import open_parquet, read_parquet
from unbraid.io.tables.convert import log_from_table
from unbraid.io.tables.files import Sheet

NAME = "LeRobot"
ROLES = {
    "episode_index": "episode",
    "frame_index": "step",
    "task_index": "metadata",
    "action": "action",
    "next.reward": "reward",
    # This flag may be set on every successful frame, so only its last value in an episode is used.
    "next.done": "metadata",
    "next.success": "metadata",
}
MAX_COMPRESSION = 10_000  # Even a video of a still scene needs five bytes per frame.
# Maps each video to the table rows that it covers, and their times in the video.
VideoRows = dict[Path, tuple[np.ndarray, np.ndarray]]


def recognises(folder: Path) -> bool:
    return (folder / "meta" / "info.json").is_file()


def read(folder: Path, options: ReadOptions) -> Log:
    with reading("meta/info.json"):
        info = json.loads((folder / "meta" / "info.json").read_bytes())
        features = info["features"]
        images = [name for name, spec in features.items() if spec["dtype"] in ("image", "video")]
    table = _read_table(folder, images)
    roles = {name: _role(name, table.column_names) for name in table.column_names}
    table_options = structs.replace(options, columns=roles | options.columns)
    log = log_from_table(Sheet.of(table, NAME), table_options)

    cameras, unread = _read_cameras(folder, info, sorted(images), table, options)
    order = slice(None) if log.origins is None else log.origins
    notes = [note for reason, names in unread.items() for note in unused_image_notes(names, reason)]
    if not log.observations and not cameras and notes:
        raise InputError(f"nothing is left to observe. {' '.join(notes)}")
    unused = [n for n, role in log.roles.items() if role == "ignore" and not options.role_of(n)]
    if unused := [name for name in unused if name not in ("index", "timestamp")]:
        notes.append(f"Not used: {abridged(unused)}. Override with --column NAME=observation.")
    declared = info.get("total_episodes"), info.get("total_frames")
    if None not in declared and declared != (len(log.lengths), log.steps):
        notes.append(
            f"meta/info.json counts {declared[0]} episodes and {declared[1]} frames, but data/ "
            f"holds {len(log.lengths)} and {log.steps}. The download may be incomplete."
        )
    metadata = dict(log.metadata)
    ends = [text.casefold() in YES for text in metadata.pop("next.done", [])]
    if "task_index" in metadata and (tasks := _read_tasks(folder / "meta")):
        metadata["task"] = [tasks.get(index, "") for index in metadata["task_index"]]
    log = replace(
        log,
        observations=(
            *(_name_columns(field, features) for field in log.observations),
            *(field.at(order) for field in cameras),
        ),
        unread=tuple(name for names in unread.values() for name in names),
        actions=tuple(_name_columns(field, features) for field in log.actions),
        terminated=np.array(ends) if ends else log.terminated,
        metadata=metadata,
        notes=(*log.notes, *notes),
    )
    return log if any(f.discrete is not None for f in log.actions) else as_robot_actions(log)


def _role(name: str, names: list[str]) -> str:
    if name.startswith("observation"):
        return "observation"
    if name.startswith("action.") and "action" not in names:
        return "action"
    return ROLES.get(name, "ignore")


def _read_table(folder: Path, images: list[str]) -> pa.Table:
    tables = []
    for path in _data_files(folder):
        with naming(path.relative_to(folder)), reading("the file"):
            names = pyarrow.parquet.read_schema(path).names
            if missing := {"episode_index", "frame_index"} - set(names):
                raise InputError(f"it has no column {min(missing)}. Download it again.")
            tables.append(read_parquet(path, [name for name in names if name not in images]))
    if not tables:
        raise InputError("data/ holds no Parquet files. Download the dataset's data too.")
    return pa.concat_tables(tables, promote_options="permissive")


def _read_tasks(meta: Path) -> dict[str, str]:
    with reading("the list of tasks in meta/"):
        if (meta / "tasks.parquet").is_file():
            rows = read_parquet(meta / "tasks.parquet").to_pylist()
        elif (meta / "tasks.jsonl").is_file():
            lines = (meta / "tasks.jsonl").read_bytes().splitlines()
            rows = [json.loads(line) for line in lines if line.strip()]
        else:
            return {}
        # Early releases of version 3 stored the text as a pandas index.
        return {str(r["task_index"]): str(r.get("task", r.get("__index_level_0__"))) for r in rows}


def _name_columns(field: Field, features: dict[str, Any]) -> Field:
    """Names the field's columns. LeRobot stores the names as a list, which may be nested."""
    names = features.get(field.name, {}).get("names") or []
    nested = list(names.values()) if isinstance(names, dict) else names
    flat = [str(name) for item in nested for name in np.ravel(item)]
    return replace(field, labels=tuple(flat)) if len(flat) == prod(field.shape) > 1 else field


def _data_files(folder: Path) -> list[Path]:
    return sorted((folder / "data").rglob("[!.]*.parquet"), key=natural_order)


def _read_cameras(
    folder: Path, info: dict[str, Any], names: list[str], table: pa.Table, options: ReadOptions
) -> tuple[list[Field], dict[str, list[str]]]:
    """Returns the cameras with a frame per row of `table`, and the skipped ones by reason."""
    fields: list[Field] = []
    unread: dict[str, list[str]] = {}
    for name in names:
        feature = info["features"][name]
        is_video = feature["dtype"] == "video"
        with naming(name), reading("the camera"):
            reason = _skip_reason(folder, name, is_video, options)
            if is_video and reason is None:
                videos = _locate_frames(folder, info, name, table)
                if missing := [path for path in videos if not path.is_file()]:
                    reason = f"since {missing[0].relative_to(folder)} is not there"
            if reason is not None:
                unread.setdefault(reason, []).append(name)
            elif is_video:
                images = _video_frames(videos, info["fps"])
                fields.append(_camera_field(name, images, table.num_rows, videos))
            else:
                images = enumerate(_table_images(folder, name, tuple(feature["shape"])))
                fields.append(_camera_field(name, images, table.num_rows, _data_files(folder)))
    return fields, unread


def _camera_field(
    name: str, images: Iterator[tuple[int, np.ndarray]], rows: int, files: Iterable[Path]
) -> Field:
    """Shrinks each image as it is decoded, so that the full-size video is never in memory."""
    first = next(images)
    spec = ImageSpec(first[1].shape)
    stored = sum(path.stat().st_size for path in files)
    check_size(f"{rows:,} frames", rows * prod(spec.frame), stored, MAX_COMPRESSION)
    frames = current_store().empty((rows, *spec.frame), np.uint8)
    for row, image in chain([first], images):
        if image.shape != spec.shape:
            raise InputError(f"its images are both {spec.shape} and {image.shape}.")
        frames[row] = spec.frames(image[None])[0]
    return Field((name,), frames, image=True, shrunk_from=spec.shape)


def _skip_reason(folder: Path, name: str, is_video: bool, options: ReadOptions) -> str | None:
    if not options.takes(name):
        return ""
    if not is_video:
        stored = name in pyarrow.parquet.read_schema(_data_files(folder)[0]).names
        return None if stored else "since the tables do not hold these images"
    if name not in {path.name for path in (*folder.glob("videos/*"), *folder.glob("videos/*/*"))}:
        return "since the videos are not there"
    return None if find_spec("av") else "since videos need pip install 'unbraid[video]'"


def _table_images(folder: Path, name: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yields the images in the tables with their channels last, whatever `shape` declares."""
    for path in _data_files(folder):
        with open_parquet(path) as file:
            for batch in file.iter_batches(16, columns=[name]):
                for cell in batch[name].to_pylist():
                    yield decode_image(cell["bytes"], ImageSpec(shape).layout)


def _locate_frames(folder: Path, info: dict[str, Any], name: str, table: pa.Table) -> VideoRows:
    episodes = table["episode_index"].to_numpy()
    times = table["frame_index"].to_numpy() / info["fps"]
    if "timestamp" in table.column_names:
        times = table["timestamp"].to_numpy().astype(float)
    starts = _episode_starts(folder, name)
    order = np.argsort(episodes, kind="stable")
    videos: dict[Path, list[np.ndarray]] = {}
    for rows in np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1):
        episode = int(episodes[rows[0]])
        # The paths are built here, because the template in info.json could point anywhere.
        if starts:
            if episode not in starts:
                raise InputError(f"meta/episodes lacks episode {episode}. Download it again.")
            chunk, file, start = starts[episode]
            path = folder / "videos" / name / f"chunk-{chunk:03d}" / f"file-{file:03d}.mp4"
            times[rows] += start
        else:
            chunk = episode // info.get("chunks_size", 1000)
            path = folder / "videos" / f"chunk-{chunk:03d}" / name / f"episode_{episode:06d}.mp4"
        videos.setdefault(path, []).append(rows)
    return {path: (rows := np.concatenate(parts), times[rows]) for path, parts in videos.items()}


def _episode_starts(folder: Path, name: str) -> dict[int, tuple[int, int, float]]:
    """Returns the chunk, file and start time of each episode. Only version 3 lists them."""
    keys = [f"videos/{name}/{key}" for key in ("chunk_index", "file_index", "from_timestamp")]
    return {
        row["episode_index"]: (row[keys[0]], row[keys[1]], row[keys[2]])
        for path in (folder / "meta" / "episodes").rglob("[!.]*.parquet")
        for row in read_parquet(path, ["episode_index", *keys]).to_pylist()
    }


def _video_frames(videos: VideoRows, fps: float) -> Iterator[tuple[int, np.ndarray]]:
    import av

    for path, (rows, times) in videos.items():
        pending = np.argsort(-times).tolist()
        # Opening already decodes a frame. Naming the format stops FFmpeg from running a playlist.
        limit = {"max_pixels": str(MAX_SIDE**2)}
        with (
            reading(path.name),
            path.open("rb") as file,
            av.open(file, "r", format="mp4", options=limit) as video,
        ):
            stream = video.streams.video[0]
            if max(stream.height, stream.width) > MAX_SIDE:
                raise InputError(
                    f"{path.name} is {stream.height} × {stream.width}, and the limit is "
                    f"{MAX_SIDE} pixels a side."
                )
            stream.thread_type, stream.codec_context.options = "AUTO", limit
            for frame in video.decode(stream):
                while pending and abs(times[pending[-1]] - frame.time) <= 0.5 / fps:
                    yield rows[pending.pop()], frame.to_ndarray(format="rgb24")
                if not pending or frame.time > times[pending[-1]]:
                    break
        if pending:
            time = times[pending[-1]]
            raise InputError(f"{path} has no frame at {time:.3f} s. Download it again.")
