"""LeRobot's images: videos beside the tables, or a PNG in each row. They are shrunk as they come."""

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from unbraid.data.fields import Field
from unbraid.data.options import ReadOptions
from unbraid.data.pictures import Picture
from unbraid.data.readers.decoding import decoded_image
from unbraid.data.readers.folders import natural_order
from unbraid.data.scratch import scratch
from unbraid.data.tables.files import read_parquet
from unbraid.errors import InputError, naming, reading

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
        if why := _why_not(folder, name, feature["dtype"] == "video", options):
            unread.setdefault(why, []).append(name)
            continue
        with naming(name), reading("the camera"):
            if feature["dtype"] == "video":
                images = _filmed(_showings(folder, info, name, table), info["fps"])
            else:
                images = enumerate(_stored(folder, name, tuple(feature["shape"])))
            first = next(images)
            picture = Picture(first[1].shape)
            frames = scratch().empty((table.num_rows, *picture.frame), np.uint8)
            for row, image in chain([first], images):
                if image.shape != picture.shape:
                    raise InputError(f"its images are both {picture.shape} and {image.shape}.")
                frames[row] = picture.frames(image[None])[0]
        fields.append(Field((name,), frames, image=True, shrunk_from=picture.shape))
    return fields, unread


def _why_not(folder: Path, name: str, filmed: bool, options: ReadOptions) -> str | None:
    if not options.takes(name):
        return "as asked"
    if not filmed:
        stored = name in pyarrow.parquet.read_schema(data_parts(folder)[0]).names
        return None if stored else "since the tables do not hold these images"
    if not any(each.name == name for each in (folder / "videos").glob("**/")):
        return "since the videos are not there"
    return None if find_spec("av") else "since videos need pip install 'unbraid[video]'"


def _stored(folder: Path, name: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Channels last, as from a video, however the shape is declared."""
    for path in data_parts(folder):
        with pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(256, columns=[name]):
                for cell in batch[name].to_pylist():
                    yield decoded_image(cell["bytes"], Picture(shape).layout)


def _showings(folder: Path, info: dict[str, Any], name: str, table: pa.Table) -> Showings:
    episodes, times = (
        table["episode_index"].to_numpy(),
        table["frame_index"].to_numpy() / info["fps"],
    )
    if "timestamp" in table.column_names:
        times = table["timestamp"].to_numpy().astype(float)
    listed = _listed_episodes(folder, name)
    order = np.argsort(episodes, kind="stable")
    found: dict[Path, list[np.ndarray]] = {}
    for rows in np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1):
        episode = int(episodes[rows[0]])
        # The layouts are spelled out, since info.json's pattern could lead anywhere.
        if listed:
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
        with reading(str(path)), path.open("rb") as file, av.open(file, "r", format="mp4") as video:
            video.streams.video[0].thread_type = "AUTO"
            for frame in video.decode(video=0):
                while waiting and abs(times[waiting[-1]] - frame.time) <= 0.5 / rate:
                    yield rows[waiting.pop()], frame.to_ndarray(format="rgb24")
                if not waiting:
                    break
        if waiting:
            raise InputError(
                f"{path} has no frame at {times[waiting[-1]]:.3f} s. Download it again."
            )
