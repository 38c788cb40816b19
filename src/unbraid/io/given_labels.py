"""Turns the user's own labels (`--styles-by`) into a style for each labelled episode."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.data.fields import as_text
from unbraid.data.metadata import column_named, describe_sources, episode_column, is_blank
from unbraid.data.roles import key_of, role_by_name
from unbraid.data.style_names import NUMBER, name_key, why_invalid_name
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged, naming
from unbraid.io.scores import ID_NAMES, is_id
from unbraid.io.tables import cells
from unbraid.io.tables.files import load_table

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".jsonl", ".xlsx")
LABEL_NAMES = ("style", "label", "styles", "labels", "cluster", "class", "style_name")
# A spreadsheet turns such ids into dates. --episode-length creates ids such as 3/1.
LIKE_A_DATE = re.compile(r"\d{1,4}([-/.]\d{1,4}){1,2}")
Columns = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class GivenLabels:
    labels: np.ndarray  # Each episode's style, or -1 if it has no label.
    names: tuple[str, ...]  # Each style's name, as in `Styles`.
    notes: tuple[str, ...]


def is_table(given: Any) -> bool:
    """Returns whether `styles_by` clearly names a file, whatever columns the logs have."""
    by_ending = isinstance(given, str) and given.lower().endswith(TABLE_ENDINGS)
    return by_ending or isinstance(given, os.PathLike)


def resolve_labels(data: Trajectories, given: Any, max_styles: int) -> GivenLabels:
    """Reads the labels from a metadata column, a file, or a list with one label per episode."""
    names, notes = [""] * data.episodes, []
    may_be_file = isinstance(given, str) and not column_named(data.metadata, given)
    # `Path.is_file` would raise an error on a very long name.
    if is_table(given) or (may_be_file and os.path.isfile(given)):  # noqa: PTH113
        with naming(place := given):
            texts, names, note = _read_label_file(Path(given).expanduser(), data)
        notes.append(note)
    elif isinstance(given, str):
        column = episode_column(data, given, "--styles-by")
        place, texts = f"{describe_sources(data)}: {column}", data.metadata[column]
    elif np.asarray(given, object).shape == (data.episodes,):
        place, texts = "styles_by", as_text(["" if item is None else item for item in given])
    else:
        raise InputError(
            "styles_by is a column of the metadata, a CSV file, or a label for each of the "
            f"{data.episodes} episodes."
        )
    with naming(place):
        return _number_styles(data, list(map(cells.clean_id, texts)), names, max_styles, notes)


def _number_styles(
    data: Trajectories, texts: list[str], row_names: list[str], max_styles: int, notes: list[str]
) -> GivenLabels:
    keys = [_label_key(text) for text in texts]
    # As in scikit-learn, -1 means unlabelled, unless the only labels are -1 and 1.
    if set(keys) - {""} != {"-1", "1"}:
        keys = ["" if key == "-1" else key for key in keys]
    spellings = dict(zip(reversed(keys), reversed(texts), strict=True))
    names = _style_names(keys, row_names, notes)
    numbers = {name_key(name): key for key, name in names.items()}
    keys = _propagate_to_groups(data, [numbers.get(key, key) for key in keys], spellings)

    steps: Counter[str] = Counter()
    for key, length in zip(keys, data.lengths.tolist(), strict=True):
        steps[key] += length
    order = _style_order([key for key, _ in steps.most_common() if key])
    if not order:
        raise InputError("no episode has a label. Give some of them one, a number or a name.")
    if len(order) > max_styles:
        raise InputError(
            f"there are {len(order):,} different labels, and the limit is {max_styles} styles. "
            "If they name players, use --group."
        )
    style_of = {key: i for i, key in enumerate(order)}
    labels = np.array([style_of.get(key, -1) for key in keys])
    for style in np.setdiff1d(np.arange(len(order)), labels[data.has_actions]):
        raise InputError(
            f"no episode labelled {spellings[order[style]]!r} has an action, so that style cannot "
            "be cloned. Remove the label, or give it to another episode too."
        )

    styles = [names.get(key, "") if NUMBER.fullmatch(key) else spellings[key] for key in order]
    for style, name in enumerate(styles):
        if fault := why_invalid_name(name):
            notes.append(f"Style {style} is labelled {name!r}, which cannot be its name: {fault}.")
            styles[style] = ""
    # Every label is shown, because a misspelt label would become a separate style.
    counts = np.bincount(labels[labels >= 0])
    shown = (f"{spellings[key]!r} is style {i} ({counts[i]:,})" for key, i in style_of.items())
    notes.append(f"The labels, and their episodes: {', '.join(shown)}.")
    if missing := int((labels < 0).sum()):
        notes.append(f"{missing:,} of {data.episodes:,} episodes have no label, so it is inferred.")
    return GivenLabels(labels, tuple(styles) if any(styles) else (), tuple(notes))


def _label_key(text: str) -> str:
    """Normalises a label. Labels with the same key are the same style."""
    key = "" if is_blank(text) or text == "?" else name_key(text)
    return f"{float(key):.15g}" if NUMBER.fullmatch(key) and len(key) < 16 else key


def _style_order(keys: list[str]) -> list[str]:
    """Orders the labels so that numbers keep their value, if that leaves no style empty."""
    numbers = sorted(filter(NUMBER.fullmatch, keys), key=float)
    names = (key for key in keys if not NUMBER.fullmatch(key))
    styles = list(map(str, range(len(keys))))
    if not (used := set(numbers)) <= set(styles):
        return [*numbers, *names]
    return [style if style in used else next(names) for style in styles]


def _style_names(keys: list[str], row_names: list[str], notes: list[str]) -> dict[str, str]:
    """Gives each numeric label its most common `style_name`. Edited rows have a stale one."""
    rows = [pair for pair in zip(keys, row_names, strict=True) if NUMBER.fullmatch(pair[0])]
    names: dict[str, str] = {}
    for (key, name), _ in Counter(rows).most_common():
        if key not in names and (not name or name_key(name) not in map(name_key, names.values())):
            names[key] = name
    if stale := sum(bool(name) and name != names.get(key) for key, name in rows):
        notes.append(f"In {stale:,} rows style and style_name disagree. The column style is used.")
    return {key: name for key, name in names.items() if name}


def _propagate_to_groups(data: Trajectories, keys: list[str], texts: dict[str, str]) -> list[str]:
    if (groups := data.groups) is None:
        return keys
    members, firsts = groups.of_episodes.tolist(), dict[int, int]()
    for episode, (group, key) in enumerate(zip(members, keys, strict=True)):
        if key and keys[first := firsts.setdefault(group, episode)] != key:
            raise InputError(
                f"{groups.column} {groups.names[group]} is labelled {texts[keys[first]]!r} in "
                f"episode {data.episode_ids[first]} and {texts[key]!r} in episode "
                f"{data.episode_ids[episode]}, but a group has one style. Give its episodes one "
                "label, or leave --group out."
            )
    return [keys[firsts[group]] if group in firsts else "" for group in members]


def _read_label_file(path: Path, data: Trajectories) -> tuple[list[str], list[str], str]:
    """Returns each episode's label and `style_name`, which may be empty, and a note."""
    columns = _read_columns(path)
    keys = [key for key in ("episode_id", "episode") if key in columns] or _guess_key(columns, data)
    label = _label_column(columns, keys)
    positions = _positions(columns, data.episode_ids)
    rows = [row for row, text in enumerate(columns[label]) if not is_blank(text)]
    columns = {key: [values[row] for row in rows] for key, values in columns.items()}
    if positions is None:
        members, by = _match_rows(columns, keys[0], data)
    else:
        members, by = [[positions[row]] for row in rows], "position"
    if {"episode", "length"} <= set(columns) and ("episode_id" in keys or "confidence" in columns):
        _require_lengths(columns["length"], members, data)
    labels, names = [""] * data.episodes, [""] * data.episodes
    for row, episodes in enumerate(members):
        text = columns[label][row]
        for episode in episodes:
            if labels[episode] and name_key(labels[episode]) != name_key(text):
                raise InputError(
                    f"episode {data.episode_ids[episode]} has two labels, {labels[episode]!r} and "
                    f"{text!r}. Keep one."
                )
            labels[episode] = text
            names[episode] = columns["style_name"][row] if "style_name" in columns else ""
    return labels, names, f"The labels are {path.name}'s {label}, joined by {by}."


def _read_columns(path: Path) -> Columns:
    def header_score(name: str) -> int:
        return 10 if key_of(name) in LABEL_NAMES else is_id(name) or key_of(name) == "group"

    # All cells stay text, so the decimal mark does not matter.
    table = load_table(path, header_score, lambda _: True, ".").table
    columns: Columns = {}
    for name in table.column_names:
        if header_score(name) and key_of(name) in columns:
            raise InputError(f"it has two columns {key_of(name)}. Keep one.")
        columns[key_of(name)] = list(map(_unescape, cells.as_strings(table[name]).to_pylist()))
    return columns


def _unescape(cell: str | None) -> str:
    """Removes the apostrophe that stops a spreadsheet from running a cell as a formula."""
    return cells.clean_id(re.sub(r"^\s*'(?=\s*[-+=@])", "", cell or ""))


def _guess_key(columns: Columns, data: Trajectories) -> list[str]:
    others = [key for key in columns if key and key not in LABEL_NAMES]
    keys = [key for key in others if role_by_name(key) == "episode"]
    keys += [key for key in ID_NAMES if key in others]
    keys += [key for key in others if key == "group" or column_named(data.metadata, key)]
    if not keys:
        raise InputError(
            "labels need a column episode_id, or one of the logs' metadata such as the player, "
            f"beside style. It has: {abridged(list(columns))}."
        )
    return keys[:1]


def _label_column(columns: Columns, keys: Sequence[str]) -> str:
    if "style" in columns and "label" in columns:
        raise InputError("it has the columns style and label. Keep the one that holds the labels.")
    others = [key for key in columns if key and key not in keys]
    named = [key for key in LABEL_NAMES if key in others]
    if not named and len(others) != 1:
        raise InputError(f"labels need a column style. It has: {abridged(list(columns))}.")
    return (named or others)[0]


def _match_rows(columns: Columns, key: str, data: Trajectories) -> tuple[list[list[int]], str]:
    """Returns the episodes that each row labels, and a description of the join key."""
    ids, noun = data.episode_ids, "episodes"
    if key == "group" and not column_named(data.metadata, key):
        if data.groups is None:
            raise InputError("it labels groups. Name their column in the logs with --group.")
        ids, noun = data.metadata[data.groups.column], "groups"
    elif not is_id(key) or (key == "name" and column_named(data.metadata, key)):
        column = str(column_named(data.metadata, key))
        ids, noun = data.metadata[column], f"values of {column}"
    episodes_of = defaultdict(list)
    for episode, id_ in enumerate(ids):
        episodes_of[cells.clean_id(id_)].append(episode)
    given = columns[key]
    if key in ("file", "filename"):
        given = [id_ if id_ in episodes_of else id_.rsplit(".", 1)[0] for id_ in given]
    if unknown := [id_ or "(empty)" for id_ in given if id_ not in episodes_of]:
        raise InputError(
            f"it labels {noun} that the logs lack: {abridged(unknown, limit=5)}. The logs have "
            f"{abridged(list(episodes_of), limit=5)}. Remove those rows, or give their logs."
        )
    if noun == "episodes" and (repeated := [id_ for id_ in given if len(episodes_of[id_]) > 1]):
        raise InputError(
            f"the logs have more than one episode {repeated[0]}, so an id is not enough. Edit a "
            "run's episodes.csv, which also has each episode's position."
        )
    return [episodes_of[id_] for id_ in given], "episode id" if noun == "episodes" else key


def _positions(columns: Columns, ids: Sequence[str]) -> list[int] | None:
    """Returns the column `episode` if it holds positions, as in a run's tables, and not ids."""
    index_of = {str(i): i for i in range(len(ids))}
    texts = columns.get("episode", [])
    if not texts or any(text not in index_of for text in texts):
        return None
    positions = [index_of[text] for text in texts]
    if "episode_id" in columns:
        fits = all(map(_matches_id, (ids[i] for i in positions), columns["episode_id"]))
        return positions if fits else None
    if "confidence" in columns:
        return positions
    log_ids = list(map(cells.clean_id, ids))
    if set(texts) != set(index_of) or log_ids == list(index_of):
        return None
    if set(log_ids) == set(index_of):
        raise InputError(
            "its column episode may hold the logs' own ids or, as in a run's tables, positions, "
            "and here those differ. Rename it episode_id, or edit a run's episodes.csv."
        )
    return positions


def _require_lengths(lengths: list[str], members: list[list[int]], data: Trajectories) -> None:
    """Refuses a table made for other logs, which often have the same ids: 0, 1, 2 and so on."""
    for length, (episode, *_) in zip(lengths, members, strict=True):
        if length.isdecimal() and length != str(data.lengths[episode]):
            raise InputError(
                f"episode {data.episode_ids[episode]} has {length} steps here, and "
                f"{data.lengths[episode]} in the logs. Give the logs that the table describes, in "
                "the same order, or else remove its column length."
            )


def _matches_id(id_: str, cell: str) -> bool:
    """Allows for a spreadsheet that dropped leading zeros, rounded a number or rewrote a date."""
    number = cell.replace(",", ".")
    if NUMBER.fullmatch(id_) and NUMBER.fullmatch(number):
        return isclose(float(id_), float(number), rel_tol=1e-2 if "e" in number.lower() else 1e-14)
    rewritten = LIKE_A_DATE.fullmatch(id_) and not re.fullmatch(r"\d+/\d+", cell)
    return id_.strip() == cell or bool(rewritten)
