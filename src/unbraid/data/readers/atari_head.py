"""Atari-HEAD (Zhang et al., 2019): for each trial a table, and its screens in a folder or archive."""

import csv
import re
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from unbraid.data.fields import Field
from unbraid.data.joining import join
from unbraid.data.log import Log
from unbraid.data.readers.decoding import (
    ATARI_ACTIONS,
    ATARI_FRAME,
    ATARI_SCREEN,
    atari_frame,
    decoded_image,
)
from unbraid.data.readers.folders import natural_order
from unbraid.data.scratch import scratch
from unbraid.errors import InputError, naming, reading

NAME = "Atari-HEAD"
HEADER = re.compile(r'"?frame_id"? *([,;\t|]).*unclipped_reward', re.IGNORECASE)
COLUMNS = ("frame_id", "episode_id", "unclipped_reward", "action")
MOST_SCREEN_BYTES = 2**20


def trials_in(path: Path) -> list[Path]:
    """The tables that `path` holds or is, or whose screens it is."""
    own = path.with_name(f"{path.name.removesuffix('.tar.bz2')}.txt") if path.name else path
    found = sorted(path.glob("[!.]*.txt"), key=natural_order) if path.is_dir() else [path]
    return list(filter(_is_trial, found)) or list(filter(_is_trial, [own]))


def _is_trial(path: Path) -> bool:
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(HEADER.search(file.read(4096)))


def read(trials: list[Path]) -> Log:
    logs = []
    for path in trials:
        with naming(path.name), reading("the trial"):
            logs.append(_trial(path))
    return join(logs, [path.stem for path in trials], None)


def _trial(path: Path) -> Log:
    frame_ids, episodes, rewards, actions = zip(*_rows(path), strict=True)
    # A row without an episode belongs to the one before it.
    known = [at for at, episode in enumerate(episodes) if episode is not None]
    starts = [0] + [b for a, b in zip(known, known[1:], strict=False) if episodes[a] != episodes[b]]
    acted = np.array([each is not None for each in actions])
    chosen = Field((), np.array([int(each or 0) for each in actions]), discrete=True)
    initials = re.search(r"(?:^|_)([A-Za-z]+)_", path.stem)
    return Log(
        observations=(Field((), _frames(path, frame_ids)),),
        actions=(replace(chosen, ids=(range(ATARI_ACTIONS),)),),
        rewards=np.array([each or 0.0 for each in rewards]),
        lengths=np.diff([*starts, len(frame_ids)]),
        # A trial goes on through each game over, until its time is up.
        terminated=np.arange(len(starts)) < len(starts) - 1,
        episode_ids=[f"{path.stem}/{at}" for at in range(len(starts))],
        metadata={
            "player": [initials[1] if initials else ""] * len(starts),
            "trial": [path.stem] * len(starts),
        },
        acted=None if acted.all() else acted,
    )


def _rows(path: Path) -> list[tuple[str, float | None, float | None, float | None]]:
    lines = path.read_text("utf-8-sig").splitlines()
    first, header = next((at, m) for at, line in enumerate(lines) if (m := HEADER.search(line)))
    table = csv.reader(lines[first:], delimiter=header[1])
    names = [name.strip().lower() for name in next(table)]
    if missing := [name for name in COLUMNS if name not in names]:
        raise InputError(f"it has no column {missing[0]}. Download it again.")
    places, rows = [names.index(name) for name in COLUMNS], []
    for line, row in enumerate(table, first + 2):
        if not "".join(row).strip():
            continue
        try:
            frame_id, *cells = (row[at].strip() for at in places)
            episode, reward, action = (
                None if each.lower() in ("null", "") else float(each) for each in cells
            )
        except (IndexError, ValueError):
            raise InputError(
                f"line {line} needs a frame, and a number or null in each of "
                f"{', '.join(COLUMNS[1:])}. Correct it, or download the trial again."
            ) from None
        if action is not None and action not in range(ATARI_ACTIONS):
            raise InputError(f"the action on line {line} is {action:g}, and ALE's are 0 to 17.")
        rows.append((frame_id, episode, reward, action))
    if not rows:
        raise InputError("the table has a header, but no rows.")
    return rows


def _frames(table: Path, frame_ids: tuple[str, ...]) -> np.ndarray:
    wanted = {f"{each}.png": at for at, each in enumerate(frame_ids)}
    if len(wanted) < len(frame_ids):
        raise InputError("a frame_id stands in more than one row. Remove the repeated rows.")
    frames = scratch().empty((len(frame_ids), *ATARI_FRAME), np.uint8)
    for name, content in _screens(table):
        if name in wanted:
            with naming(name):
                frames[wanted.pop(name)] = atari_frame(decoded_image(content, ATARI_SCREEN))
    if wanted:
        raise InputError(
            f"{len(wanted)} of its screens are missing, the first being {next(iter(wanted))}. They "
            f"belong in {table.stem}.tar.bz2 or the folder {table.stem}, beside the table."
        )
    return frames


def _screens(table: Path) -> Iterator[tuple[str, bytes]]:
    folder, archive = table.with_suffix(""), table.with_suffix(".tar.bz2")
    if folder.is_dir():
        for path in folder.rglob("*.png"):
            yield path.name, path.read_bytes()
    elif archive.is_file():
        # In one pass, and never onto the disk.
        with reading(archive.name), tarfile.open(archive, "r|bz2") as members:
            for member in members:
                if member.size > MOST_SCREEN_BYTES:
                    raise InputError(f"{member.name} in {archive.name} is too large for a screen.")
                if member.isfile() and (file := members.extractfile(member)):
                    yield PurePosixPath(member.name).name, file.read()
