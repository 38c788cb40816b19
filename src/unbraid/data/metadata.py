"""Finding the column of the episodes' metadata that the user names."""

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
    """For messages."""
    return abridged([source.path for source in data.sources], limit=2) or "The data"


def column_named(columns: Iterable[str], name: str) -> str | None:
    """In any letter case, and also as `episodes.csv` or an `.npz` file would spell it."""
    known = list(columns)
    if name in known:
        return name
    keys, wanted = {key_of(each): each for each in reversed(known)}, key_of(name)
    own = wanted.removeprefix("meta_")
    spellings = (wanted, own, f"episode_{own}", own.removeprefix("episode_"))
    return next((keys[each] for each in spellings if each in keys), None)


def episode_column(data: Trajectories, name: str, option: str) -> str:
    """The key in `data.metadata` of a column that has one value in each episode."""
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
            f"{describe_sources(data)}: {option} needs one value for each episode, and {column} changes at "
            f"{data.varying[column]}. Give all of an episode's rows the same value or, if the "
            f"column tells episodes apart, pass --column '{column}=episode' for it too."
        )
    return column


def groups_by(data: Trajectories, name: object) -> Groups:
    """In the order of their first episodes."""
    if not isinstance(name, str):
        raise InputError(
            f"group is the name of a column of the metadata, not a {type(name).__name__}. "
            'Give arrays one with from_arrays(..., metadata={"player": ...}).'
        )
    column = episode_column(data, name, "--group")
    values = [each.strip() for each in data.metadata[column]]
    if blank := [at for at, each in enumerate(values) if is_blank(each)]:
        raise InputError(
            f"{describe_sources(data)}: --group needs a value for every episode, and {column} is "
            f"{values[blank[0]] or 'empty'} in episode "
            f"{abridged([data.episode_ids[at] for at in blank], limit=5)}. Fill it in. Where the "
            "player is unknown, give each episode a value of its own."
        )
    numbers = {each: at for at, each in enumerate(dict.fromkeys(values))}
    return Groups(column, tuple(numbers), np.array([numbers[each] for each in values]))


def group_suggestions(data: Trajectories) -> list[str]:
    """A note for each column that names people, of whom some have several episodes."""
    notes = []
    for column in filter(names_a_person, data.metadata):
        values = [each.strip() for each in data.metadata[column] if not is_blank(each)]
        count, known = len(set(values)), len(values)
        if column not in data.varying and 1 < count < known:
            notes.append(
                f"{column} looks like a player: {count:,} values in {known:,} episodes. If each "
                f"keeps to one style, pass --group {shlex.quote(column)} to pool their episodes."
            )
    return notes + [
        f"{column} looks like a player, and is observed. If each keeps to one style, pass "
        f"--group {shlex.quote(column)} to pool their episodes, and to keep it from the policies."
        for column, role in data.roles.items()
        if role == "category" and names_a_person(column)
    ]
