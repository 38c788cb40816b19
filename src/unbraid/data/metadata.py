"""Finding the column of the episodes' metadata that the user names."""

from collections.abc import Iterable

from unbraid.data.roles import key_of
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged

BLANKS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null")


def is_blank(value: str) -> bool:
    return value.strip().casefold() in BLANKS


def title_of(data: Trajectories) -> str:
    """For messages."""
    return abridged([source.path for source in data.sources], most=2) or "The data"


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
            f"{title_of(data)}: {option} names {name!r}, but the episodes' metadata has "
            f"{abridged(list(data.metadata), most=40) or 'no columns'}. {remedy}"
        )
    if column in data.varying:
        raise InputError(
            f"{title_of(data)}: {option} needs one value for each episode, and {column} changes at "
            f"{data.varying[column]}. Give all of an episode's rows the same value or, if the "
            f"column tells episodes apart, pass --column '{column}=episode' for it too."
        )
    return column
