"""LeRobot's images: videos beside the tables, or a PNG in each row. Each is shrunk as it comes."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from unbraid.data.fields import Field
from unbraid.data.images import MAX_SIDE, ImageSpec
from unbraid.data.options import ReadOptions
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, naming, reading
from unbraid.io.limits import require_believable
from unbraid.io.readers.decoding import decoded_image
from unbraid.io.readers.folders import natural_order
from unbraid.io.tables.columnar import open_parquet, read_parquet

# Even a still video spends five bytes on a frame.
MAX_COMPRESSION = 10_000

# Each video with the rows that it shows, and their times in it.
Showings = dict[Path, tuple[np.ndarray, np.ndarray]]


def data_parts(folder: Path) -> list[Path]:
    return sorted((folder / "data").rglob("[!.]*.parquet"), key=natural_order)


def lerobot_cameras(
    folder: Path, info: dict[str, Any], names: list[str], table: pa.Table, options: ReadOptions
) -> tuple[list[Field], dict[str, list[str]]]:
    """With a frame for each row of `table`; and the names of the others, by why they are unused."""
    fields: list[Field] = []
    unread: dict[str, list[str]] = {}
    for name in names:
        feature = info["features"][name]
        filmed = feature["dtype"] == "video"
        with naming(name), reading("the camera"):
            why = _why_not(folder, name, filmed, options)
            showings = _showings(folder, info, name, table) if filmed and why is None else {}
            if missing := [path for path in showings if not path.is_file()]:
                why = f"since {missing[0].relative_to(folder)} is not there"
            if why is not None:
                unread.setdefault(why, []).append(name)
            elif filmed:
                images = _filmed(showings, info["fps"])
                fields.append(_camera(name, images, table.num_rows, showings))
            else:
                images = enumerate(_stored(folder, name, tuple(feature["shape"])))
                fields.append(_camera(name, images, table.num_rows, data_parts(folder)))
    return fields, unread


def _camera(
    name: str, images: Iterator[tuple[int, np.ndarray]], rows: int, files: Iterable[Path]
) -> Field:
    first = next(images)
    picture, stored = ImageSpec(first[1].shape), sum(path.stat().st_size for path in files)
    require_believable(f"{rows:,} frames", rows * prod(picture.frame), stored, MAX_COMPRESSION)
    frames = current_store().empty((rows, *picture.frame), np.uint8)
    for row, image in chain([first], images):
        if image.shape != picture.shape:
            raise InputError(f"its images are both {picture.shape} and {image.shape}.")
        frames[row] = picture.frames(image[None])[0]
    return Field((name,), frames, image=True, shrunk_from=picture.shape)


def _why_not(folder: Path, name: str, filmed: bool, options: ReadOptions) -> str | None:
    if not options.takes(name):
        return ""
    if not filmed:
        stored = name in pyarrow.parquet.read_schema(data_parts(folder)[0]).names
        return None if stored else "since the tables do not hold these images"
    if name not in {
        each.name for pattern in ("*", "*/*") for each in folder.glob(f"videos/{pattern}")
    }:
        return "since the videos are not there"
    return None if find_spec("av") else "since videos need pip install 'unbraid[video]'"


def _stored(folder: Path, name: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Channels last, as from a video, however the shape is declared."""
    for path in data_parts(folder):
        with open_parquet(path) as file:
            for batch in file.iter_batches(16, columns=[name]):
                for cell in batch[name].to_pylist():
                    yield decoded_image(cell["bytes"], ImageSpec(shape).layout)


def _showings(folder: Path, info: dict[str, Any], name: str, table: pa.Table) -> Showings:
    episodes = table["episode_index"].to_numpy()
    times = table["frame_index"].to_numpy() / info["fps"]
    if "timestamp" in table.column_names:
        times = table["timestamp"].to_numpy().astype(float)
    listed = _listed_episodes(folder, name)
    order = np.argsort(episodes, kind="stable")
    found: dict[Path, list[np.ndarray]] = {}
    for rows in np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1):
        episode = int(episodes[rows[0]])
        # The layouts are spelled out, since info.json's pattern could lead anywhere.
        if listed:
            if episode not in listed:
                raise InputError(f"meta/episodes lacks episode {episode}. Download it again.")
            chunk, file, start = listed[episode]
            path = folder / "videos" / name / f"chunk-{chunk:03d}" / f"file-{file:03d}.mp4"
            times[rows] += start
        else:
            chunk = episode // info.get("chunks_size", 1000)
            path = folder / "videos" / f"chunk-{chunk:03d}" / name / f"episode_{episode:06d}.mp4"
        found.setdefault(path, []).append(rows)
    return {path: (rows := np.concatenate(each), times[rows]) for path, each in found.items()}


def _listed_episodes(folder: Path, name: str) -> dict[int, tuple[int, int, float]]:
    """Version 3 puts many episodes into a video, and lists where each begins."""
    keys = [f"videos/{name}/{key}" for key in ("chunk_index", "file_index", "from_timestamp")]
    return {
        row["episode_index"]: (row[keys[0]], row[keys[1]], row[keys[2]])
        for path in (folder / "meta" / "episodes").rglob("[!.]*.parquet")
        for row in read_parquet(path, ["episode_index", *keys]).to_pylist()
    }


def _filmed(showings: Showings, rate: float) -> Iterator[tuple[int, np.ndarray]]:
    import av

    for path, (rows, times) in showings.items():
        waiting = np.argsort(-times).tolist()
        # Opening it decodes a frame already, and the demuxer is named so that no playlist is run.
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
                while waiting and abs(times[waiting[-1]] - frame.time) <= 0.5 / rate:
                    yield rows[waiting.pop()], frame.to_ndarray(format="rgb24")
                if not waiting or frame.time > times[waiting[-1]]:
                    break
        if waiting:
            raise InputError(
                f"{path} has no frame at {times[waiting[-1]]:.3f} s. Download it again."
            )
