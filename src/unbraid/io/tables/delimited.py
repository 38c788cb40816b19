"""CSV and its kin, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from unbraid.errors import InputError, abridged
from unbraid.io.tables.spill import spilled
from unbraid.io.tables.text_chunks import pieces_of

SEPARATORS = ("\t", ";", ",", "|")
MAX_TITLE_LINES = 50
MAX_COLUMNS = 10_000
NUMBER = re.compile(r"[+-]?[\d.,]*\d(e[+-]?\d+)?", re.IGNORECASE)
WITH_POINT = re.compile(r"[+-]?\d*\.\d+")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
UNCLOSED = "a quotation mark is never closed, and swallows the rows after it"


@dataclass(frozen=True)
class _Header:
    separator: str
    line: int
    names: list[str]
    known: int


def read_delimited(
    path: Path,
    head: bytes,
    is_known: Callable[[str], int],
    is_text: Callable[[str], bool],
    decimal: str | None,
) -> tuple[pa.Table, list[str]]:
    """`head` is the file's first whole lines. The header is the line whose names count most."""
    raw_lines = head.splitlines(keepends=True)[: MAX_TITLE_LINES + 200]
    try:
        lines = [line.decode("utf-8-sig") for line in raw_lines]
    except UnicodeDecodeError:
        raise InputError(
            "this is not a format that Unbraid reads, nor text in UTF-8. If it is a table, save "
            "it as CSV UTF-8; if it was cut short, copy it again."
        ) from None
    headers = [each for mark in SEPARATORS if (each := _header(lines, mark, is_known))]
    if not headers:
        raise InputError(
            "no line names the columns of a table. It needs a header such as "
            "episode,x,y,action,reward, and then a row per step."
        )
    header = max(headers, key=lambda each: (each.known, len(each.names)))
    if len(header.names) > MAX_COLUMNS + 1:  # The index that pandas and R write is no column.
        raise InputError(f"the table has {len(header.names)} columns; the limit is {MAX_COLUMNS}.")
    start = sum(map(len, raw_lines[: header.line + 1]))
    if not head[start:].strip():
        raise InputError("the table has a header, but no rows.")
    if header.separator == ";" and decimal is None:
        _require_plain_points(lines[header.line + 1 :])
    table = _rows(path, start, header, is_text, decimal)
    _require_closed_quotes(table, header)
    title = [line.strip(f"{header.separator} \t\r\n")[:60] for line in lines[: header.line]]
    notes = [
        f"Skipped above the header: {abridged([repr(each) for each in title if each], most=3)}."
    ]
    return table.rename_columns(header.names), notes if any(title) else []


def _require_plain_points(lines: list[str]) -> None:
    """Where semicolons separate, a point often groups thousands."""
    cells = (cell.strip('" \t\r\n') for line in lines for cell in line.split(";"))
    pointed = list(filter(WITH_POINT.fullmatch, cells))
    if pointed and all(map(THOUSANDS.fullmatch, pointed)):
        raise InputError(
            f"the table leaves open whether the point in {pointed[0]!r} marks decimals or "
            "thousands. Name the decimal mark: --decimal . or --decimal ,"
        )


def _require_closed_quotes(table: pa.Table, header: _Header) -> None:
    mark, count = f"\\x{ord(header.separator):02x}", min(len(header.names) - 1, 50)
    whole_row = rf"[\r\n]([^{mark}\r\n]*{mark}){{{count}}}"
    for name, column in zip(header.names, table.columns, strict=True):
        if pa.types.is_string(column.type):
            row = pc.index(pc.match_substring_regex(column, whole_row), True).as_py()
            if row >= 0:
                raise InputError(f"in {name} at row {row} (counted from 0), {UNCLOSED}. Close it.")


def _header(lines: list[str], separator: str, is_known: Callable[[str], int]) -> _Header | None:
    # Line by line, so that a stray quote in a title cannot swallow the table.
    rows = [
        [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
        for line in lines
    ]
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1 and any(row))
    if not widths:
        return None
    width = widths.most_common(1)[0][0]

    def merit(line: int) -> tuple[int, int, int]:
        named = [cell for cell in rows[line] if cell and not NUMBER.fullmatch(cell)]
        return sum(map(is_known, named)), len(named), -line

    candidates = [at for at, row in enumerate(rows[:MAX_TITLE_LINES]) if len(row) > 1 and any(row)]
    if not candidates or not merit(line := max(candidates, key=merit))[1]:
        return None
    names = rows[line]
    # A separator at the end of the header alone, or of the rows alone.
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and not any(row[-1] for row in rows[line:] if len(row) == width):
        names.append("")
    return _Header(separator, line, names, merit(line)[0])


def _rows(
    path: Path, start: int, header: _Header, is_text: Callable[[str], bool], decimal: str | None
) -> pa.Table:
    ragged: list[arrow_csv.InvalidRow] = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(f'{header.separator} \t\r\n"\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    places = [str(at) for at in range(len(header.names))]
    texts = {
        at: pa.string() for at, name in zip(places, header.names, strict=True) if is_text(name)
    }

    def parsed(types: dict[str, pa.DataType]) -> list[pa.Table]:
        options = (
            arrow_csv.ReadOptions(column_names=places),
            arrow_csv.ParseOptions(
                delimiter=header.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            # "NaN" is a number to be refused, and "None" may be an action.
            arrow_csv.ConvertOptions(
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=decimal or ".",
            ),
        )
        return [
            spilled(arrow_csv.read_csv(pa.py_buffer(piece), *options).combine_chunks())
            for piece in pieces_of(path, start, quoted=True)
        ]

    try:
        tables = parsed(texts)
        if any(table.schema != tables[0].schema for table in tables):
            types = {at: _widest({table[at].type for table in tables}) for at in places}
            tables.clear()
            tables = parsed(types)
        return pa.concat_tables(tables)
    except pa.ArrowInvalid as error:
        if "straddling" in str(error):
            raise InputError(f"{UNCLOSED}, or a row passes 1 MB. Close or shorten it.") from None
        if not ragged:
            raise
        raise InputError(
            f"the header on line {header.line + 1} has {len(places)} columns, but this row has "
            f"{ragged[0].actual_columns}: {ragged[0].text[:120]!r}. Correct or remove it, or copy "
            "the file again if it was cut short."
        ) from None


def _widest(types: set[pa.DataType]) -> pa.DataType:
    """A column's type, from those that it has in each piece of the file."""
    found = types - {pa.null()} or types
    if len(found) == 1:
        return found.pop()
    if found == {pa.int64(), pa.float64()}:
        return pa.float64()
    return pa.binary() if pa.binary() in found else pa.string()
