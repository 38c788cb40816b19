"""Lists the files in a folder that hold logs."""

import re
from pathlib import Path

from unbraid.errors import InputError, abridged

ENDINGS = re.compile(
    r".*\.(csv|tsv|parquet|arrow|jsonl?|ndjson|npz|h5|hdf5|demo)(\.gz)?", re.IGNORECASE
)


def natural_order(name: object) -> list[str | int]:
    """Returns a sort key that puts `demo_2` before `demo_10`."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_logs(folder: Path, scores: str | None) -> tuple[list[Path], tuple[str, ...]]:
    """Returns the logs in natural order, and a note on other files. Hidden files are ignored."""
    scores_path = Path(scores).expanduser().resolve() if scores else None
    paths = [
        path
        for path in sorted(folder.rglob("*"), key=natural_order)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
        and path.resolve() != scores_path
    ]
    for path in paths:
        if path.match("data/metadata.json") or path.match("meta/info.json"):
            raise InputError(f"this folder holds a whole dataset. Name it: {path.parent.parent}")
        if path.name == "weights.safetensors":
            raise InputError(
                f"{path.parent} is a run, not a log. Keep runs outside the logs' folder."
            )
    files = [path for path in paths if ENDINGS.fullmatch(path.name)]
    # Unity's editor puts a .meta beside every file.
    known = {*files, *(path.with_name(f"{path.name}.meta") for path in files)}
    others = [str(path.relative_to(folder)) for path in paths if path not in known]
    if not files:
        raise InputError(
            "this folder holds no CSV, TSV, Parquet, JSON, .npz, HDF5 or .demo files. "
            f"It has: {abridged(others) or 'nothing'}."
        )
    return files, (f"Not read: {abridged(others)}.",) if others else ()
