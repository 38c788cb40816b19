"""`episodes.csv`: each episode's style, beside what the user knows it by."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.data.style_names import NUMBER
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, reading

NAME = "episodes.csv"
STYLE_NAME = "style_name"


def episodes_csv(
    data: Trajectories, posterior: np.ndarray, names: Sequence[str], novel: np.ndarray | None = None
) -> bytes:
    returns = [""] * data.episodes if data.returns is None else data.returns.tolist()
    columns: dict[str, Iterable[Any]] = {
        "episode": range(data.episodes),
        "episode_id": map(as_plain_text, data.episode_ids),
        "style": posterior.argmax(1).tolist(),
        "confidence": (f"{value:.4f}" for value in posterior.max(1)),
        "length": data.lengths.tolist(),
        "return": (value if value == "" else f"{value:.10g}" for value in returns),
        **({} if novel is None else {"novel": novel.astype(int).tolist()}),
        **{f"meta_{name}": map(as_plain_text, values) for name, values in data.metadata.items()},
        **name_column(posterior.argmax(1).tolist(), names),
    }
    return csv_of(columns)


def name_column(styles: Iterable[int], names: Sequence[str]) -> dict[str, list[str]]:
    """It comes last, and only where a style has a name, so that no other column moves."""
    texts = list(map(as_plain_text, names))
    return {STYLE_NAME: [texts[style] for style in styles]} if any(names) else {}


def csv_of(columns: Mapping[str, Iterable[Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode(errors="replace")


def read_episodes(folder: Path, count: int) -> tuple[np.ndarray, dict[str, list[str]]]:
    """Each episode's length, and the metadata. A user may have sorted the rows since."""
    with (
        reading(str(folder / NAME)),
        (folder / NAME).open(newline="", encoding="utf-8-sig") as file,
    ):
        rows = sorted(csv.DictReader(file, restval=""), key=lambda row: int(row["episode"]))
        if [int(row["episode"]) for row in rows] != list(range(count)):
            raise InputError(f"{folder / NAME} is damaged: it needs a row for each episode.")
        names = [name for name in rows[0] if name.startswith("meta_")]
        metadata = {name.removeprefix("meta_"): [row[name] for row in rows] for name in names}
        return np.array([int(row["length"]) for row in rows]), metadata


def as_plain_text(value: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    risky = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if risky and not NUMBER.fullmatch(value) else value
