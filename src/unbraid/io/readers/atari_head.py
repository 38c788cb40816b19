"""Atari-HEAD (Zhang et al., 2019): for each trial a table, and a folder or archive of screens."""

import bz2
import csv
import re
import tarfile
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise
from math import prod
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from unbraid.data.fields import Field
from unbraid.data.log import Log
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, naming, reading
from unbraid.io.joining import join
from unbraid.io.limits import require_believable
from unbraid.io.readers.decoding import (
    ATARI_ACTIONS,
    ATARI_FRAME,
    ATARI_SCREEN,
    atari_frame,
    decoded_image,
)
from unbraid.io.readers.folders import natural_order

NAME = "Atari-HEAD"
HEADER = re.compile(r'frame[_ ]id[" ]*([,;\t|]).*unclipped[_ ]reward', re.IGNORECASE)
COLUMNS = ("frame_id", "episode_id", "unclipped_reward", "action")
MAX_SCREEN_BYTES = 2**20


class Row(NamedTuple):
    frame: str
    episode: float | None
    reward: float | None
    action: float | None


def trials_in(path: Path) -> list[Path]:
    """The tables that `path` holds or is, or whose screens it is."""
    own = path.with_name(f"{path.name.removesuffix('.tar.bz2')}.txt") if path.name else path
    found = sorted(path.glob("[!.]*.txt"), key=natural_order) if path.is_dir() else [path]
    if not (trials := list(filter(_is_trial, found))):
        return list(filter(_is_trial, [own]))
    for archive in path.glob("[!.]*.tar.bz2") if path.is_dir() else ():
        if (table := archive.with_suffix("").with_suffix(".txt")) not in trials:
            raise InputError(
                f"the table {table.name} is missing or has no header. Download it again, or move "
                f"{archive.name} out of the folder."
            )
    return trials


def _is_trial(path: Path) -> bool:
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(HEADER.search(file.read(4096)))


def read(given: Path, trials: list[Path]) -> Log:
    logs = []
    for path in trials:
        with nullcontext() if path == given else naming(path.name), reading("the trial"):
            logs.append(_trial(path))
    return join(logs, [path.stem for path in trials], None)


def _trial(path: Path) -> Log:
    text = path.read_text("utf-8-sig")
    # A spreadsheet may have sorted them, and as text: 1, 10, 100.
    rows = sorted(_rows(text), key=lambda row: natural_order(row.frame))
    frames, spare = _frames(path, [row.frame for row in rows])
    if spare and not text.endswith("\n"):
        raise InputError(f"the table is cut short, and {spare} screens have no row. Copy it again.")
    # A row without an episode belongs to the one before it.
    known = [at for at, row in enumerate(rows) if row.episode is not None]
    starts = [0] + [b for a, b in pairwise(known) if rows[a].episode != rows[b].episode]
    acted = np.array([row.action is not None for row in rows])
    actions = np.array([int(row.action or 0) for row in rows])
    initials = re.search(r"(?:^|_)([A-Za-z]+)_", path.stem)
    unpaid = sum(row.reward is None for row in rows)
    notes = {
        f"{spare} screens have no row, and are not used. Rows may be missing.": spare,
        f"{unpaid} rewards are null, and count as 0.": unpaid,
    }
    return Log(
        observations=(Field((), frames),),
        actions=(Field((), actions, discrete=True, ids=(range(ATARI_ACTIONS),)),),
        rewards=np.array([row.reward or 0.0 for row in rows]),
        lengths=np.diff([*starts, len(rows)]),
        # A trial goes on through each game over, until its time is up.
        terminated=np.arange(len(starts)) < len(starts) - 1,
        episode_ids=[f"{path.stem}/{at}" for at in range(len(starts))],
        metadata={
            "player": [initials[1] if initials else ""] * len(starts),
            "trial": [path.stem] * len(starts),
        },
        action_known=None if acted.all() else acted,
        notes=tuple(note for note, count in notes.items() if count),
    )


def _rows(text: str) -> list[Row]:
    lines = text.splitlines()
    first, header = next((at, m) for at, line in enumerate(lines) if (m := HEADER.search(line)))
    # Line by line, so that a stray quote cannot swallow rows.
    table = (next(csv.reader([line], delimiter=header[1]), []) for line in lines[first:])
    names = [name.strip().lower().replace(" ", "_") for name in next(table)]
    if missing := [name for name in COLUMNS if name not in names]:
        raise InputError(f"it has no column {missing[0]}. Download it again.")
    places, rows = [names.index(name) for name in COLUMNS], []
    for line, cells in enumerate(table, first + 2):
        if not "".join(cells).strip() or HEADER.search(lines[line - 1][:200]):
            continue
        try:
            row = Row(cells[places[0]].strip(), *(_number(cells[at]) for at in places[1:]))
        except (IndexError, ValueError):
            raise InputError(
                f"line {line} needs a frame, and a whole number or null in each of "
                f"{', '.join(COLUMNS[1:])}. Correct it, or download the trial again."
            ) from None
        if row.action is not None and row.action not in range(ATARI_ACTIONS):
            raise InputError(f"the action on line {line} is {row.action:g}, and ALE's are 0 to 17.")
        rows.append(row)
    if not rows:
        raise InputError("the table has a header, but no rows.")
    return rows


def _number(cell: str) -> float | None:
    if cell.strip().lower() in ("null", ""):
        return None
    # ALE counts in whole numbers, so anything else is a stray cell, or a point among thousands.
    if not re.fullmatch(r"[+-]?\d+(\.00?)?", cell.strip()):
        raise ValueError(cell)
    return float(cell)


def _frames(table: Path, frame_ids: list[str]) -> tuple[np.ndarray, int]:
    """And how many screens no row names."""
    places = {f"{each}.png": at for at, each in enumerate(frame_ids)}
    if len(places) < len(frame_ids):
        twice = next(a for a, b in pairwise(frame_ids) if a == b)
        raise InputError(f"the frame {twice!r} stands in more than one row. Keep one.")
    folder, archive = table.with_suffix(""), table.with_suffix(".tar.bz2")
    files = list(folder.rglob("[!.]*.png")) or ([archive] if archive.is_file() else [])
    where = f"They belong in {archive.name} or the folder {folder.name}, beside the table."
    if not files:
        raise InputError(f"its screens are missing. {where}")
    shape = (len(places), *ATARI_FRAME)
    require_believable("the screens", prod(shape), sum(each.stat().st_size for each in files))
    frames, wanted, spare = current_store().empty(shape, np.uint8), dict(places), 0
    for name, content in _packed(archive) if files == [archive] else map(_loose, files):
        if name in wanted:
            with naming(name):
                frames[wanted.pop(name)] = atari_frame(decoded_image(content, ATARI_SCREEN))
        elif name in places:
            raise InputError(f"it has two screens named {name}. Keep one.")
        else:
            spare += name.endswith(".png") and not name.startswith(".")
    if wanted:
        raise InputError(
            f"{len(wanted)} of its screens are missing, the first being {next(iter(wanted))}. "
            f"{where}"
        )
    return frames, spare


def _loose(path: Path) -> tuple[str, bytes]:
    _require_small(path.name, path.stat().st_size)
    return path.name, path.read_bytes()


def _require_small(name: str, size: int) -> None:
    if size > MAX_SCREEN_BYTES:
        raise InputError(f"{name} passes 1 MiB, which is the limit for a screen.")


class _Metered(bz2.BZ2File):
    """tarfile would read a member's header whole, however long it claims to be."""

    since_member = 0

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        self.since_member += len(content)
        _require_small("an entry of the archive", self.since_member // 2)
        return content


def _packed(archive: Path) -> Iterator[tuple[str, bytes]]:
    """In one pass, and never onto the disk."""
    with (
        reading(archive.name),
        _Metered(archive) as stream,
        tarfile.open(fileobj=stream, mode="r|") as members,
    ):
        for member in members:
            stream.since_member = 0
            _require_small(member.name, member.size)
            require_believable(archive.name, member.offset, archive.stat().st_size)
            if member.isfile() and (file := members.extractfile(member)):
                yield PurePosixPath(member.name).name, file.read()
        # The last checksum is tested only at the end.
        while stream.read(2**16):
            pass
