"""Tables with a row per step: a file, a folder with a file per episode, or one in memory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from unbraid.data.log import Log
from unbraid.data.options import ACTION_ROLES, ReadOptions
from unbraid.data.roles import role_by_name
from unbraid.errors import InputError, naming, reading
from unbraid.io.joining import difference
from unbraid.io.readers import dunk_city
from unbraid.io.tables import cells
from unbraid.io.tables.convert import log_from_table
from unbraid.io.tables.episodes import Files
from unbraid.io.tables.files import Sheet, load_table


def read_file(path: Path, options: ReadOptions) -> tuple[Log, str]:
    sheet = _sheet(path, options)
    if dunk_city.recognises(sheet):
        files = Files([path.name], np.array([sheet.table.num_rows]))
        return dunk_city.read(sheet, options, files), dunk_city.NAME
    return log_from_table(sheet, options), sheet.format


def read_folder(folder: Path, paths: list[Path], options: ReadOptions) -> tuple[Log, str]:
    """As one table, so that every guess is made once, from all the rows."""
    names = [path.relative_to(folder).as_posix() for path in paths]
    sheets = []
    for path, name in zip(paths, names, strict=True):
        with naming(name):
            sheets.append(_sheet(path, options))
    first = sheets[0]
    notes = tuple(dict.fromkeys(note for sheet in sheets for note in sheet.notes))[:3]
    sheet = replace(first, table=_stacked([each.table for each in sheets], names), notes=notes)
    files = Files(names, np.array([each.table.num_rows for each in sheets]))
    try:
        if dunk_city.recognises(sheet):
            return dunk_city.read(sheet, options, files), dunk_city.NAME
        return log_from_table(sheet, options, files), f"a folder of {first.format}"
    except InputError:
        # The fault is found again in its own file, so that the message has that file's row.
        for own, name in zip(sheets, names, strict=True) if len(sheets) > 1 else ():
            with naming(name):
                log_from_table(own, options)
        raise


def read_in_memory(table: Any, options: ReadOptions) -> Log:
    if hasattr(table, "reset_index"):
        named = any(name is not None and name not in table.columns for name in table.index.names)
        frame = table.reset_index(drop=not named).rename(columns=str)
        with reading("the table"):
            table = pa.Table.from_pandas(frame, preserve_index=False)
    if not hasattr(table, "__arrow_c_stream__"):
        raise InputError(
            f"Expected a path, or a pandas or Arrow table, but got {type(table).__name__}. "
            "For arrays, use Trajectories.from_arrays."
        )
    with reading("the table"):
        return log_from_table(Sheet.of(pa.table(table), "table"), options)


def _sheet(path: Path, options: ReadOptions) -> Sheet:
    def is_known(name: str) -> int:
        # A title may name a player and a date, but seldom an action.
        role = options.role_of(name) or role_by_name(name)
        if role in ACTION_ROLES:
            return 10
        return options.role_of(name) is not None or role not in (None, "ignore")

    def stays_text(name: str) -> bool:
        return (options.column_role(name) or role_by_name(name)) in ("episode", "metadata")

    return load_table(path, is_known, stays_text, options.decimal)


def _stacked(tables: list[pa.Table], names: list[str]) -> pa.Table:
    columns = tables[0].column_names
    keys, alike = [name.casefold() for name in columns], []
    for table, name in zip(tables, names, strict=True):
        own = [each.casefold() for each in table.column_names]
        if set(own) != set(keys):
            raise InputError(
                f"{names[0]} and {name} have different columns: {difference(keys, own)}. "
                "Make them alike, or move one out of the folder."
            )
        alike.append(table.rename_columns(own).select(keys))
    stacked = []
    for key in keys:
        parts = [table.select([key]) for table in alike]
        try:
            stacked.append(pa.concat_tables(parts, promote_options="permissive")[key])
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            texts = [cells.as_strings(part[key]).cast(pa.string()) for part in parts]
            stacked.append(pa.chunked_array([chunk for each in texts for chunk in each.chunks]))
    return pa.table(stacked, columns)
