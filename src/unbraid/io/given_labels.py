"""The user's own labels, as a style for each episode that has one."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.data.fields import as_text
from unbraid.data.metadata import column_named, episode_column, is_blank, title_of
from unbraid.data.style_names import NUMBER, fault_of, name_key
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, naming
from unbraid.io.label_files import read_label_file
from unbraid.io.tables.cells import plain_id

TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".jsonl", ".xlsx")


@dataclass(frozen=True, eq=False)
class GivenLabels:
    labels: np.ndarray  # Each episode's style, or -1 where it is to be placed.
    names: tuple[str, ...]  # As in `Styles`.
    notes: tuple[str, ...]


def is_table(given: Any) -> bool:
    """Whether `styles_by` names a file, whatever columns the logs have."""
    by_ending = isinstance(given, str) and given.lower().endswith(TABLE_ENDINGS)
    return by_ending or isinstance(given, os.PathLike)


def labels_by(data: Trajectories, given: Any, most: int) -> GivenLabels:
    """From a column of the metadata, a file, or a label for each episode."""
    names, notes = [""] * data.episodes, []
    if is_table(given) or _is_other_file(given, data):
        with naming(place := given):
            texts, names, note = read_label_file(Path(given).expanduser(), data)
        notes.append(note)
    elif isinstance(given, str):
        column = episode_column(data, given, "--styles-by")
        place, texts = f"{title_of(data)}: {column}", data.metadata[column]
    elif np.asarray(given, object).shape == (data.episodes,):
        place, texts = "styles_by", as_text(["" if each is None else each for each in given])
    else:
        raise InputError(
            "styles_by is a column of the metadata, a CSV file, or a label for each of the "
            f"{data.episodes} episodes."
        )
    with naming(place):
        return _numbered(data, [plain_id(each) for each in texts], names, most, notes)


def _is_other_file(given: Any, data: Trajectories) -> bool:
    if not isinstance(given, str) or column_named(data.metadata, given):
        return False
    return os.path.isfile(given)  # noqa: PTH113  Path's raises on a long name.


def _numbered(
    data: Trajectories, texts: list[str], row_names: list[str], most: int, notes: list[str]
) -> GivenLabels:
    keys = [_key(text) for text in texts]
    # As in scikit-learn, -1 is no label, unless the labels are just -1 and 1.
    if set(keys) - {""} != {"-1", "1"}:
        keys = ["" if key == "-1" else key for key in keys]
    spellings = dict(zip(reversed(keys), reversed(texts), strict=True))
    names = _names_of_numbers(keys, row_names, notes)
    numbers = {name_key(name): key for key, name in names.items()}
    keys = _spread_over_groups(data, [numbers.get(key, key) for key in keys], spellings)

    steps: Counter[str] = Counter()
    for key, length in zip(keys, data.lengths.tolist(), strict=True):
        steps[key] += length
    order = _in_order([key for key, _ in steps.most_common() if key])
    if not order:
        raise InputError("no episode has a label. Give some of them one, a number or a word.")
    if len(order) > most:
        raise InputError(
            f"there are {len(order):,} different labels, and the limit is {most} styles. "
            "If they name players, use --group."
        )
    places = {key: at for at, key in enumerate(order)}
    labels = np.array([places.get(key, -1) for key in keys])
    for style in np.setdiff1d(np.arange(len(order)), labels[data.has_actions]):
        raise InputError(
            f"no episode labelled {spellings[order[style]]!r} has an action, so that style cannot "
            "be cloned. Remove the label, or give it to another episode too."
        )

    styles = [names.get(key, "") if NUMBER.fullmatch(key) else spellings[key] for key in order]
    for style, name in enumerate(styles):
        if fault := fault_of(name):
            notes.append(f"Style {style} is labelled {name!r}, which is not its name: {fault}.")
            styles[style] = ""
    # Every label is shown, since a misspelt one is a style of its own.
    counts = np.bincount(labels[labels >= 0])
    shown = (f"{spellings[key]!r} is style {at} ({counts[at]:,})" for key, at in places.items())
    notes.append(f"The labels, and their episodes: {', '.join(shown)}.")
    if missing := int((labels < 0).sum()):
        notes.append(f"{missing:,} of {data.episodes:,} episodes have no label, and are placed.")
    return GivenLabels(labels, tuple(styles) if any(styles) else (), tuple(notes))


def _key(text: str) -> str:
    """Labels with one key are one style."""
    key = "" if is_blank(text) or text == "?" else name_key(text)
    return f"{float(key):.15g}" if NUMBER.fullmatch(key) and len(key) < 16 else key


def _in_order(keys: list[str]) -> list[str]:
    """Numbers are kept where that leaves no gap. Words take the other places, in their order."""
    numbers = sorted(filter(NUMBER.fullmatch, keys), key=float)
    words = [key for key in keys if not NUMBER.fullmatch(key)]
    places, kept, rest = [str(at) for at in range(len(keys))], set(numbers), iter(words)
    if not kept <= set(places):
        return numbers + words
    return [place if place in kept else next(rest) for place in places]


def _names_of_numbers(keys: list[str], row_names: list[str], notes: list[str]) -> dict[str, str]:
    """From `style_name`, which is out of date in the rows whose style the user has changed."""
    rows = [pair for pair in zip(keys, row_names, strict=True) if NUMBER.fullmatch(pair[0])]
    names: dict[str, str] = {}
    for (key, name), _ in Counter(rows).most_common():
        if key not in names and (not name or name_key(name) not in map(name_key, names.values())):
            names[key] = name
    if stale := sum(bool(name) and name != names.get(key) for key, name in rows):
        notes.append(f"In {stale:,} rows style and style_name disagree. The column style counts.")
    return {key: name for key, name in names.items() if name}


def _spread_over_groups(data: Trajectories, keys: list[str], texts: dict[str, str]) -> list[str]:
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
