"""A table of the user's labels, such as an edited `episodes.csv`, joined to the episodes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import isclose
from pathlib import Path
from typing import NamedTuple

from unbraid.data.metadata import column_named, is_blank
from unbraid.data.roles import key_of, role_by_name
from unbraid.data.style_names import NUMBER, name_key
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged
from unbraid.io.scores import ID_NAMES
from unbraid.io.tables import cells
from unbraid.io.tables.files import load_table

LABEL_NAMES = ("style", "label", "styles", "labels", "cluster", "class", "style_name")
# What a spreadsheet takes for a date, such as the piece 3/1 that --episode-length makes.
LIKE_A_DATE = re.compile(r"\d{1,4}([-/.]\d{1,4}){1,2}")
Columns = dict[str, list[str]]


class LabelFile(NamedTuple):
    """Each episode's cells, which are empty where it has no row."""

    labels: list[str]
    names: list[str]  # Of the column style_name.
    note: str


def read_label_file(path: Path, data: Trajectories) -> LabelFile:
    columns = _columns(path)
    keys = [key for key in ("episode_id", "episode") if key in columns] or _other_key(columns, data)
    label = _label_column(columns, keys)
    places = _positions(columns, data.episode_ids)
    filled = [row for row, each in enumerate(columns[label]) if not is_blank(each)]
    columns = {key: [values[row] for row in filled] for key, values in columns.items()}
    if places is None:
        members, by = _members(columns, keys[0], data)
    else:
        members, by = [[places[row]] for row in filled], "position"
    if {"episode", "length"} <= set(columns) and ("episode_id" in keys or "confidence" in columns):
        _require_lengths(columns["length"], members, data)
    labels, names = [""] * data.episodes, [""] * data.episodes
    for row, episodes in enumerate(members):
        own = columns[label][row]
        for episode in episodes:
            if labels[episode] and name_key(labels[episode]) != name_key(own):
                raise InputError(
                    f"episode {data.episode_ids[episode]} has two labels, {labels[episode]!r} and "
                    f"{own!r}. Keep one."
                )
            labels[episode] = own
            names[episode] = columns["style_name"][row] if "style_name" in columns else ""
    return LabelFile(labels, names, f"The labels are {path.name}'s {label}, joined by {by}.")


def _columns(path: Path) -> Columns:
    def is_known(name: str) -> int:
        if key_of(name) in LABEL_NAMES:
            return 10
        return key_of(name) in (*ID_NAMES, "group") or role_by_name(name) == "episode"

    if not path.is_file():
        raise InputError("no such file. Check the path.")
    # All cells stay text, so the decimal mark is of no account.
    table = load_table(path, is_known, lambda _: True, ".").table
    columns: Columns = {}
    for name in table.column_names:
        if is_known(name) and key_of(name) in columns:
            raise InputError(f"it has two columns {key_of(name)}. Keep one.")
        columns[key_of(name)] = list(map(_as_typed, cells.as_strings(table[name]).to_pylist()))
    return columns


def _as_typed(cell: str | None) -> str:
    """Without the apostrophe that kept a spreadsheet from running it."""
    return cells.plain_id(re.sub(r"^\s*'(?=\s*[-+=@])", "", cell or ""))


def _other_key(columns: Columns, data: Trajectories) -> list[str]:
    others = [key for key in columns if key and key not in LABEL_NAMES]
    keys = [key for key in others if role_by_name(key) == "episode"]
    keys += [key for key in ID_NAMES if key in others]
    keys += [key for key in others if key == "group" or column_named(data.metadata, key)]
    if not keys:
        raise InputError(
            "labels need a column episode_id, or one of the logs' metadata such as the player, "
            f"beside style. These are: {abridged(list(columns))}."
        )
    return keys[:1]


def _label_column(columns: Columns, keys: Sequence[str]) -> str:
    if "style" in columns and "label" in columns:
        raise InputError("it has the columns style and label. Keep the one that holds the labels.")
    others = [key for key in columns if key and key not in keys]
    named = [key for key in LABEL_NAMES if key in others]
    if not named and len(others) != 1:
        raise InputError(f"labels need a column style. These are: {abridged(list(columns))}.")
    return (named or others)[0]


def _members(columns: Columns, key: str, data: Trajectories) -> tuple[list[list[int]], str]:
    """Each row's episodes, and what they were found by."""
    ids, noun = data.episode_ids, "episodes"
    if key == "group" and not column_named(data.metadata, key):
        if data.groups is None:
            raise InputError("it labels groups. Name their column in the logs with --group.")
        ids, noun = data.metadata[data.groups.column], "groups"
    elif not _is_id(key) or (key == "name" and column_named(data.metadata, key)):
        column = str(column_named(data.metadata, key))
        ids, noun = data.metadata[column], f"values of {column}"
    known = defaultdict(list)
    for at, each in enumerate(ids):
        known[cells.plain_id(each)].append(at)
    given = columns[key]
    if key in ("file", "filename"):
        given = [each if each in known else each.rsplit(".", 1)[0] for each in given]
    if unknown := [each or "(empty)" for each in given if each not in known]:
        raise InputError(
            f"it labels {noun} that the logs lack: {abridged(unknown, most=5)}. The logs have "
            f"{abridged(list(known), most=5)}. Remove those rows, or give their logs."
        )
    if noun == "episodes" and (repeated := [each for each in given if len(known[each]) > 1]):
        raise InputError(
            f"the logs have more than one episode {repeated[0]}, so an id is not enough. Edit a "
            "run's episodes.csv, which also has each episode's position."
        )
    return [known[each] for each in given], "episode id" if noun == "episodes" else key


def _is_id(key: str) -> bool:
    return key in ID_NAMES or role_by_name(key) == "episode"


def _positions(columns: Columns, ids: Sequence[str]) -> list[int] | None:
    """The column `episode`, if it holds positions as in a run's tables, and not the logs' ids."""
    places = {str(at): at for at in range(len(ids))}
    texts = columns.get("episode", [])
    if not texts or any(text not in places for text in texts):
        return None
    found = [places[text] for text in texts]
    if "episode_id" in columns:
        fits = all(map(_is_saved_as, (ids[at] for at in found), columns["episode_id"]))
        return found if fits else None
    if "confidence" in columns:
        return found
    own = list(map(cells.plain_id, ids))
    if set(texts) != set(places) or own == list(places):
        return None
    if set(own) == set(places):
        raise InputError(
            "its column episode may hold the logs' own ids or, as in a run's tables, positions, "
            "and here those differ. Rename it episode_id, or edit a run's episodes.csv."
        )
    return found


def _require_lengths(lengths: list[str], members: list[list[int]], data: Trajectories) -> None:
    """Most logs number their episodes from 0, so ids alone would pass another log's table."""
    for length, (episode, *_) in zip(lengths, members, strict=True):
        if length.isdecimal() and length != str(data.lengths[episode]):
            raise InputError(
                f"episode {data.episode_ids[episode]} has {length} steps here, and "
                f"{data.lengths[episode]} in the logs. Give the logs that the table is of, in "
                "the same order, or else remove its column length."
            )


def _is_saved_as(own: str, cell: str) -> bool:
    """A spreadsheet drops leading zeros, rounds long numbers, and rewrites dates."""
    number = cell.replace(",", ".")
    if NUMBER.fullmatch(own) and NUMBER.fullmatch(number):
        return isclose(float(own), float(number), rel_tol=1e-2 if "e" in number.lower() else 1e-14)
    rewritten = LIKE_A_DATE.fullmatch(own) and not re.fullmatch(r"\d+/\d+", cell)
    return own.strip() == cell or bool(rewritten)
