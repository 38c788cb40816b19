"""A table from a file of any kind, with its nested columns laid flat and its empty rows gone."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from unbraid.data.fields import KeyPath, dotted, require_shallow
from unbraid.errors import InputError, reading
from unbraid.io.tables.cells import is_text
from unbraid.io.tables.columnar import read_arrow, read_parquet
from unbraid.io.tables.delimited import MAX_COLUMNS, read_delimited
from unbraid.io.tables.json_lines import BOM, read_json_lines
from unbraid.io.tables.spill import changed

HEAD_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Sheet:
    table: pa.Table
    paths: dict[str, KeyPath]  # Of each column, by its dotted name.
    format: str
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pa.Table, format: str, notes: tuple[str, ...] = ()) -> "Sheet":
        found = [
            leaf
            for name, column in zip(table.column_names, table.columns, strict=True)
            for leaf in _leaves((name.strip(),), column)
        ]
        for at, (path, column) in enumerate(found):
            # The first is the index that pandas and R write.
            if at and path == ("",) and column.null_count < len(column):
                raise InputError(f"column {at + 1} has values, but no name. Give it one.")
        found = [(path, column) for path, column in found if path != ("",)]
        names = [dotted(path) for path, _ in found]
        for name, count in Counter(name.casefold() for name in names).items():
            if count > 1:
                raise InputError(f"{count} columns are named {name!r}. Rename them.")
        if not 0 < len(names) <= MAX_COLUMNS:
            raise InputError(f"the table has {len(names)} columns; it needs 1 to {MAX_COLUMNS}.")
        table = _without_empty_rows(pa.table([column for _, column in found], names))
        if not table.num_rows:
            raise InputError("the table has no rows.")
        return cls(table, {dotted(path): path for path, _ in found}, format, notes)


def load_table(
    path: Path,
    is_known: Callable[[str], int],
    stays_text: Callable[[str], bool],
    decimal: str | None,
) -> Sheet:
    """The two functions take a CSV's column names: to find its header, and to spare ids."""
    with reading("the table"):
        with pa.input_stream(str(path)) as stream:
            head = stream.read(HEAD_BYTES)
        opening = head.removeprefix(BOM).lstrip()
        if not opening:
            raise InputError("the file is empty. Export it again.")
        if head.startswith(b"PAR1"):
            return Sheet.of(read_parquet(path), "Parquet")
        if head.startswith(b"ARROW1"):
            return Sheet.of(read_arrow(path), "Arrow")
        if opening.startswith(b"[") and opening[1:].lstrip()[:1] in (b"{", b"["):
            raise InputError("this is one JSON array. Save JSON Lines: an object to a line.")
        if (
            any(line.startswith((b'{"', b'{ "')) for line in opening.splitlines()[:3])
            or opening[:1] == b"{"
        ):
            return Sheet.of(read_json_lines(path), "JSON Lines")
        if head.startswith(b"\x80"):
            raise InputError("this is a pickle, which is never opened. Save it as .npz or CSV.")
        if len(head) == HEAD_BYTES:
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
        table, notes = read_delimited(path, head, is_known, stays_text, decimal)
        return Sheet.of(table, "CSV", tuple(notes))


def _leaves(path: KeyPath, column: pa.ChunkedArray) -> Iterator[tuple[KeyPath, pa.ChunkedArray]]:
    require_shallow(path)
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array(
            [each.storage for each in column.chunks], column.type.storage_type
        )
    if pa.types.is_dictionary(column.type):
        column = _cast(column, column.type.value_type)
    if pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _leaves((*path, field.name), child)
    else:
        yield path, _cast(column, pa.string()) if pa.types.is_string_view(column.type) else column


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return changed(pa.table([column], [""]), lambda part: part.cast(pa.schema({"": kind})))[0]


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Repeats of the header go too, which files that were pasted together have."""
    if any(not column.null_count and not is_text(column) for column in table.columns):
        return table
    return changed(table, _filled_rows)


def _filled_rows(table: pa.Table) -> pa.Table:
    blank = pa.scalar(True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        empty = column.is_null()
        if is_text(column):
            trimmed = pc.utf8_trim(column, " \t\ufeff")
            empty = pc.or_(empty, pc.is_in(trimmed, pa.array(["", name], column.type)))
        blank = pc.and_(blank, empty)
    return table.filter(pc.invert(blank)) if pc.any(blank).as_py() else table
