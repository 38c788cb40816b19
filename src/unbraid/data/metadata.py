"""Looks up columns of the episodes' metadata, and groups the episodes by them."""

import shlex
from collections.abc import Iterable

import numpy as np

from unbraid.data.roles import key_of, names_a_person
from unbraid.data.trajectories import Groups, Trajectories
from unbraid.errors import InputError, abridged

BLANKS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null")


def is_blank(value: str) -> bool:
    return value.strip().casefold() in BLANKS


def describe_sources(data: Trajectories) -> str:
    return abridged([source.path for source in data.sources], limit=2) or "The data"


def column_named(columns: Iterable[str], name: str) -> str | None:
    """Finds `name` in any letter case, or as `episodes.csv` or an `.npz` file spells it."""
    known = list(columns)
    if name in known:
        return name
    keys, wanted = {key_of(column): column for column in reversed(known)}, key_of(name)
    bare = wanted.removeprefix("meta_")
    spellings = (wanted, bare, f"episode_{bare}", bare.removeprefix("episode_"))
    return next((keys[key] for key in spellings if key in keys), None)


def episode_column(data: Trajectories, name: str, option: str) -> str:
    """Returns the key in `data.metadata` of a column that is constant within each episode."""
    column = column_named(data.metadata, name)
    if column is None:
        role = data.roles.get(column_named(data.roles, name) or "")
        remedy = (
            f"That column has the role {role}. Change it with --column '{name}=metadata'."
            if role
            else "Name one of those, or add the column to the logs."
        )
        raise InputError(
            f"{describe_sources(data)}: {option} names {name!r}, but the episodes' metadata has "
            f"{abridged(list(data.metadata), limit=40) or 'no columns'}. {remedy}"
        )
    if column in data.varying:
        raise InputError(
            f"{describe_sources(data)}: {option} needs one value for each episode, and {column} "
            f"changes at {data.varying[column]}. Give all of an episode's rows the same value or, "
            f"if the column identifies episodes, pass --column '{column}=episode' for it too."
        )
    return column


def groups_by(data: Trajectories, name: object) -> Groups:
    """Groups the episodes by a column, numbering the groups in order of appearance."""
    if not isinstance(name, str):
        raise InputError(
            f"group is the name of a column of the metadata, not a {type(name).__name__}. "
            'Give arrays one with from_arrays(..., metadata={"player": ...}).'
        )
    column = episode_column(data, name, "--group")
    values = [value.strip() for value in data.metadata[column]]
    if blank := [i for i, value in enumerate(values) if is_blank(value)]:
        raise InputError(
            f"{describe_sources(data)}: --group needs a value for every episode, and {column} is "
            f"{values[blank[0]] or 'empty'} in episode "
            f"{abridged([data.episode_ids[i] for i in blank], limit=5)}. Fill it in. Where the "
            "player is unknown, give each episode a value of its own."
        )
    numbers = {value: i for i, value in enumerate(dict.fromkeys(values))}
    return Groups(column, tuple(numbers), np.array([numbers[value] for value in values]))


def group_suggestions(data: Trajectories) -> list[str]:
    """Suggests `--group` for each column that seems to identify players."""
    notes = []
    for column in filter(names_a_person, data.metadata):
        values = [value.strip() for value in data.metadata[column] if not is_blank(value)]
        count, known = len(set(values)), len(values)
        if column not in data.varying and 1 < count < known:
            notes.append(
                f"{column} seems to name players: {count:,} values in {known:,} episodes. If each "
                f"keeps to one style, pass --group {shlex.quote(column)} to pool their episodes."
            )
    return notes + [
        f"{column} seems to name players, but policies observe it. If each keeps to one style, "
        f"pass --group {shlex.quote(column)} to pool their episodes and hide the column."
        for column, role in data.roles.items()
        if role == "category" and names_a_person(column)
    ]
