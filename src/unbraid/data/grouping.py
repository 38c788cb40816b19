"""From a column of the metadata to groups, and noticing a column that names players."""

import shlex

import numpy as np

from unbraid.data.groups import Groups
from unbraid.data.metadata import episode_column, is_blank, title_of
from unbraid.data.roles import names_a_person
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged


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
            f"{title_of(data)}: --group needs a value for every episode, and {column} is "
            f"{values[blank[0]] or 'empty'} in episode "
            f"{abridged([data.episode_ids[at] for at in blank], most=5)}. Fill it in. Where the "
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
