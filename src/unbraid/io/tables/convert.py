"""From a table with a row per step to a `Log`."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from unbraid.data.arrays import log_from_rows, one_per_row
from unbraid.data.fields import Field
from unbraid.data.log import Log
from unbraid.data.options import ACTION_ROLES, ReadOptions
from unbraid.data.roles import followed_key, key_of
from unbraid.errors import InputError, abridged
from unbraid.io.tables import cells
from unbraid.io.tables.column_roles import Cast, cast_of
from unbraid.io.tables.episodes import Files, described, marks_of
from unbraid.io.tables.files import Sheet
from unbraid.io.tables.mask_columns import masks_of

SHOWN_ROLES = {"time": "metadata", "next": "next observation"}


def log_from_table(sheet: Sheet, options: ReadOptions, files: Files | None = None) -> Log:
    table, cast = sheet.table, cast_of(sheet, options)
    numeric = cast.named("observation", "next", "reward", "step", *ACTION_ROLES)
    decimal = cells.decimal_mark(table.select(numeric), options.decimal)
    if decimal.mark == "," and not decimal.given:
        cast.notes.append("Commas are taken as decimal marks. Override with --decimal .")

    observations = [
        _observation(name, sheet, cast, decimal)
        for name in cast.named("observation", "category", "image")
    ]
    actions, acted = _actions(sheet, cast, decimal, options.missing_action)
    nested = all(len(each.path) > 1 and each.path[0] == actions[0].path[0] for each in actions)
    masks, actions, mask_names = masks_of(table, cast.named("mask"), actions)
    log = log_from_rows(
        observations,
        [replace(each, path=each.path[1:]) for each in actions] if nested else actions,
        marks_of(table, cast, decimal, files),
        _rewards(table, cast, decimal),
        masks,
        _following(observations, table, cast, decimal),
    )
    log = replace(
        log,
        action_known=None
        if acted.all()
        else acted[slice(None) if log.origins is None else log.origins],
        mask_names=mask_names,
        nested_actions=nested,
        roles={name: SHOWN_ROLES.get(role, role) for name, role in cast.roles.items()},
        notes=(*sheet.notes, *cast.notes, *log.notes),
    )
    return described(log, table, cast, files, options)


def _observation(name: str, sheet: Sheet, cast: Cast, decimal: cells.DecimalMark) -> Field:
    column, category = sheet.table[name], cast.roles[name] == "category"
    if category and column.null_count == len(column):
        return Field(sheet.paths[name], np.zeros(len(column), np.int32), ("",), discrete=True)
    if cells.holds_words(column) or (category and cells.is_text(column)):
        cast.roles[name] = "category"
        return _words(name, sheet, cast)
    return Field(sheet.paths[name], cells.numbers_of(name, column, decimal)[0], discrete=category)


def _actions(
    sheet: Sheet, cast: Cast, decimal: cells.DecimalMark, marker: str | None
) -> tuple[list[Field], np.ndarray]:
    """And the rows that have one. A blank word beside other actions is a button left alone."""
    read = [_action(name, sheet, cast, decimal, marker) for name in cast.named(*ACTION_ROLES)]
    acted = np.ones(sheet.table.num_rows, bool)
    none = ~acted
    empties = [none if empty is None else empty for _, empty in read]
    wholly = reduce(np.logical_and, empties)
    for (field, _), empty in zip(read, empties, strict=True):
        partly = (empty & ~wholly).any()
        if partly:
            fate = "a choice of its own" if field.words else "a missing action; write 0 for none"
            cast.notes.append(f"In {field.name}, an empty cell is {fate}.")
        if not (partly and field.words):
            acted &= ~empty
    return [field for field, _ in read], acted


def _action(
    name: str, sheet: Sheet, cast: Cast, decimal: cells.DecimalMark, marker: str | None
) -> tuple[Field, np.ndarray | None]:
    """And the rows in which it is empty."""
    column, discrete = sheet.table[name], ACTION_ROLES[cast.roles[name]]
    if not cells.holds_words(column):
        try:
            values, empty = cells.numbers_of(name, column, decimal, (marker,) if marker else ())
            return Field(sheet.paths[name], values, discrete=discrete), empty
        except InputError:
            # Keys such as 1, 2 and W are words, once the user has said that they are ids.
            if not (discrete and cells.is_text(column)):
                raise
    field = _words(name, sheet, cast)
    return field, field.values == 0 if field.words[0] == "" else None


def _words(name: str, sheet: Sheet, cast: Cast) -> Field:
    spelling_counts = name in cast.given and cast.roles[name] != "action"
    gaps = (*cells.NOT_AVAILABLE, "nan") if cast.roles[name] == "action" else ()
    positions, words, changed = cells.words_of(sheet.table[name], not spelling_counts, gaps)
    if changed:
        role = "category" if cast.roles[name] == "category" else "discrete-action"
        cast.notes.append(
            f"In {name}, took {abridged(changed, most=4)}. To keep them apart, pass "
            f"--column '{name}={role}'."
        )
    if words[0] == "" and cast.roles[name] == "category":
        cast.notes.append(f"In {name}, an empty cell is a category of its own.")
    return Field(sheet.paths[name], positions, words, discrete=True)


def _rewards(table: pa.Table, cast: Cast, decimal: cells.DecimalMark) -> np.ndarray | None:
    for name in cast.named("reward"):
        return one_per_row(name, cells.numbers_of(name, table[name], decimal)[0])
    return None


def _following(
    observations: list[Field], table: pa.Table, cast: Cast, decimal: cells.DecimalMark
) -> list[Field]:
    """The next observations, if every observed column has them in full."""
    names = {followed_key(name): name for name in cast.named("next")}
    following = []
    for field in observations:
        name = names.get(key_of(field.name))
        if name is None or field.words or table[name].null_count:
            break
        values = cells.numbers_of(name, table[name], decimal)[0]
        if values.shape != field.values.shape:
            break
        following.append(Field(field.path, values))
    else:
        return following
    cast.roles.update(dict.fromkeys(names.values(), "ignore"))
    if names:
        cast.notes.append(
            f"Not used, since some observations have no next: {abridged([*names.values()])}."
        )
    return []
