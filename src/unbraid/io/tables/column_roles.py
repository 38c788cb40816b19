"""Giving each of a table's columns its role: by the user's word, its name, or its content."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from unbraid.data.options import ACTION_ROLES, ReadOptions
from unbraid.data.roles import NEVER_OBSERVED, followed_key, key_of, role_by_name, rule_for
from unbraid.errors import InputError, abridged
from unbraid.io.tables import cells
from unbraid.io.tables.files import Sheet

MAX_CATEGORIES = 256
ONE_COLUMN_ROLES = ("episode", "step", "reward", "terminal", "timeout", "done")


@dataclass
class Cast:
    roles: dict[str, str]
    given: set[str]  # The columns whose role the user named.
    notes: list[str] = field(default_factory=list)

    def named(self, *roles: str) -> list[str]:
        """In the table's order, but that numbered columns go by number: `x_2` before `x_10`."""
        names = [name for name, role in self.roles.items() if role in roles]
        families = defaultdict(list)
        for name in names:
            families[_numbered(name)[0]].append(name)
        queues = {stem: iter(sorted(each, key=_numbered)) for stem, each in families.items()}
        return [next(queues[_numbered(name)[0]]) for name in names]


def _numbered(name: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*?)([0-9]{1,9})\]?", name.casefold())
    return (found[1], int(found[2])) if found else (name, -1)


def cast_of(sheet: Sheet, options: ReadOptions) -> Cast:
    given = {name: role for name in sheet.paths if (role := options.column_role(name))}
    roles = {name: given.get(name) or _guessed(name, sheet) for name in sheet.paths}
    cast = Cast(roles, set(given))
    keys = {key_of(name) for name in cast.named("observation", "category")}
    for name in set(cast.named("observation", "category")) - cast.given:
        if (key := followed_key(name)) != key_of(name) and key in keys:
            roles[name] = "next"
    for role in ONE_COLUMN_ROLES:
        _keep_one(cast, role)
    if not cast.named(*ACTION_ROLES):
        raise InputError(
            "no column holds the actions. Name them with --column NAME=action. The columns are: "
            f"{abridged(list(roles), most=40)}."
        )
    guessed = [name for name in cast.named("action") if name not in given]
    if len(guessed) > 1 and any(key_of(name) in ("action", "actions") for name in guessed):
        cast.notes.append(
            f"All taken as parts of the action: {abridged(guessed)}. Override with "
            "--column NAME=observation."
        )
    for roles_left_out, fate in (
        (("metadata", "time"), "Kept as metadata"),
        (("ignore",), "Not used"),
    ):
        if names := [name for name in cast.named(*roles_left_out) if name not in given]:
            cast.notes.append(
                f"{fate}, and not observed: {abridged(names)}. Override with "
                "--column NAME=observation."
            )
    return cast


def _guessed(name: str, sheet: Sheet) -> str:
    column = sheet.table[name]
    root = role_by_name(str(sheet.paths[name][0]))
    # Whatever is nested under `state` is observed, and under `action` done.
    role = root if root in ("observation", "action", "next", "ignore") else role_by_name(name)
    if role == "observation" and NEVER_OBSERVED.fullmatch(key_of(str(sheet.paths[name][-1]))):
        role = role_by_name(str(sheet.paths[name][-1]))
    if column.null_count == len(column) and role not in ("action", "episode"):
        return "ignore"
    if role == "step" and (cells.is_time(column) or not _is_whole(column)):
        return "time"
    if role not in (None, "observation"):
        return str(role)
    if cells.is_time(column):
        return "time"
    if cells.is_bytes(column):
        if sheet.format == "CSV":
            raise InputError(f"{name} is not text in UTF-8. Save the table as CSV UTF-8.")
        return "ignore"
    if not cells.holds_words(column):
        return "observation"
    if (count := pc.count_distinct(column).as_py()) > MAX_CATEGORIES:
        example = column.drop_null()[0].as_py()[:40]
        raise InputError(
            f"{name} holds {count} different texts, such as {example!r}, "
            f"and a category may have {MAX_CATEGORIES}. Turn them into numbers, or pass "
            f"--column '{name}=metadata' or '{name}=ignore'."
        )
    return "category"


def _is_whole(column: pa.ChunkedArray) -> bool:
    if cells.is_text(column):
        return not pc.any(pc.match_substring_regex(column, r"[.,]\d*[1-9]")).as_py()
    return (
        not pa.types.is_floating(column.type) or pc.all(pc.equal(pc.floor(column), column)).as_py()
    )


def _keep_one(cast: Cast, role: str) -> None:
    """The user's choice, or else the likeliest name. Only episodes may take several columns."""
    names = sorted(cast.named(role), key=lambda name: rule_for(name)[0])
    kept = [name for name in names if name in cast.given] or names[:1]
    if len(kept) > 1 and role != "episode":
        raise InputError(f"only one column can be the {role}, but these are: {abridged(kept)}.")
    for name in names:
        if name not in kept:
            cast.roles[name] = "metadata" if role == "episode" else "ignore"
