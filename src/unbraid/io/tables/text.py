"""Reads CSV and JSON Lines files, compressed or not, in chunks of whole rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import csv as arrow_csv

from unbraid.data.fields import MAX_DEPTH, MAX_PARTS
from unbraid.errors import InputError, abridged
from unbraid.io.limits import check_size
from unbraid.io.tables.columnar import spill

SEPARATORS = ("\t", ";", ",", "|")
MAX_TITLE_LINES = 50
MAX_COLUMNS = 10_000
NUMBER = re.compile(r"[+-]?[\d.,]*\d(e[+-]?\d+)?", re.IGNORECASE)
WITH_POINT = re.compile(r"[+-]?\d*\.\d+")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
UNCLOSED = "a quotation mark is never closed, so its cell includes the rows after it"

BOM = b"\xef\xbb\xbf"
JSON_BLOCK_BYTES = 2**24
JSON_KEY = re.compile(rb'"([^"\\]*)" ?:')
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))

CHUNK_BYTES = 2**24
# Real logs compress by a factor of some tens, and a single repeated row by a thousand.
MAX_COMPRESSION = 500
MAX_QUOTED_BYTES = 2**20


class _Header(NamedTuple):
    separator: str
    line: int
    names: list[str]
    score: int


def read_delimited(
    path: Path,
    head: bytes,
    header_score: Callable[[str], int],
    stays_text: Callable[[str], bool],
    decimal: str | None,
) -> tuple[pa.Table, tuple[str, ...]]:
    """Reads a CSV whose first whole lines are `head`. The header is the best-scoring line."""
    raw_lines = head.splitlines(keepends=True)[: MAX_TITLE_LINES + 200]
    try:
        lines = [line.decode("utf-8-sig") for line in raw_lines]
    except UnicodeDecodeError:
        raise InputError(
            "this is not a format that Unbraid reads, nor text in UTF-8. If it is a table, save "
            "it as CSV UTF-8; if it was cut short, copy it again."
        ) from None
    headers = list(filter(None, (_find_header(lines, mark, header_score) for mark in SEPARATORS)))
    if not headers:
        raise InputError(
            "no line names the columns of a table. It needs a header such as "
            "episode,x,y,action,reward, and then a row per step."
        )
    header = max(headers, key=lambda header: (header.score, len(header.names)))
    if len(header.names) > MAX_COLUMNS + 1:  # pandas and R add a column for the index.
        raise InputError(f"the table has {len(header.names)} columns; the limit is {MAX_COLUMNS}.")
    start = sum(map(len, raw_lines[: header.line + 1]))
    if not head[start:].strip():
        raise InputError("the table has a header, but no rows.")
    if header.separator == ";" and decimal is None:
        _require_unambiguous_points(lines[header.line + 1 :])
    table = _parse_csv(path, start, header, stays_text, decimal)
    _require_closed_quotes(table, header)
    title = [line.strip(f"{header.separator} \t\r\n")[:60] for line in lines[: header.line]]
    note = f"Skipped above the header: {abridged([repr(line) for line in title if line], limit=3)}."
    return table.rename_columns(header.names), (note,) if any(title) else ()


def _require_unambiguous_points(lines: list[str]) -> None:
    """Refuses numbers like 1.200. In files with semicolons, a point often separates thousands."""
    cells = (cell.strip('" \t\r\n') for line in lines for cell in line.split(";"))
    pointed = list(filter(WITH_POINT.fullmatch, cells))
    if pointed and all(map(THOUSANDS.fullmatch, pointed)):
        raise InputError(
            f"it is unclear whether the point in {pointed[0]!r} marks decimals or "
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


def _find_header(lines: list[str], separator: str, score: Callable[[str], int]) -> _Header | None:
    # Each line is parsed alone, so that a stray quote in a title cannot affect later lines.
    parsed = (next(csv.reader([line], delimiter=separator), []) for line in lines)
    rows = [[cell.strip() for cell in row] for row in parsed]
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1 and any(row))
    if not widths:
        return None
    width = widths.most_common(1)[0][0]

    def rank(line: int) -> tuple[int, int, int]:
        named = [cell for cell in rows[line] if cell and not NUMBER.fullmatch(cell)]
        return sum(map(score, named)), len(named), -line

    candidates = [i for i, row in enumerate(rows[:MAX_TITLE_LINES]) if len(row) > 1 and any(row)]
    if not candidates or not rank(line := max(candidates, key=rank))[1]:
        return None
    names = rows[line]
    # Allow a trailing separator that only the header has, or that only the rows have.
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1 and not any(row[-1] for row in rows[line:] if len(row) == width):
        names.append("")
    return _Header(separator, line, names, rank(line)[0])


def _parse_csv(
    path: Path, start: int, header: _Header, stays_text: Callable[[str], bool], decimal: str | None
) -> pa.Table:
    ragged: list[arrow_csv.InvalidRow] = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(f'{header.separator} \t\r\n"\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    keys = list(map(str, range(len(header.names))))
    texts = {str(i): pa.string() for i, name in enumerate(header.names) if stays_text(name)}

    def parse(types: dict[str, pa.DataType]) -> list[pa.Table]:
        options = (
            arrow_csv.ReadOptions(column_names=keys),
            arrow_csv.ParseOptions(
                delimiter=header.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            # Only "" is null: "NaN" must be refused later, and "None" may be an action.
            arrow_csv.ConvertOptions(
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
                decimal_point=decimal or ".",
            ),
        )
        return [
            spill(arrow_csv.read_csv(pa.py_buffer(chunk), *options).combine_chunks())
            for chunk in _iter_chunks(path, start, quoted=True)
        ]

    try:
        tables = parse(texts)
        if any(table.schema != tables[0].schema for table in tables):
            types = {key: _common_type({table[key].type for table in tables}) for key in keys}
            tables.clear()
            tables = parse(types)
        return pa.concat_tables(tables)
    except pa.ArrowInvalid as error:
        if "straddling" in str(error):
            raise InputError(f"{UNCLOSED}, or a row exceeds 1 MB. Close or shorten it.") from None
        if not ragged:
            raise
        raise InputError(
            f"the header on line {header.line + 1} has {len(keys)} columns, but this row has "
            f"{ragged[0].actual_columns}: {ragged[0].text[:120]!r}. Correct or remove it, or copy "
            "the file again if it was cut short."
        ) from None


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """Returns a column's type, given the types that were inferred in each chunk of the file."""
    types = types - {pa.null()} or types
    if len(types) == 1:
        return types.pop()
    if types == {pa.int64(), pa.float64()}:
        return pa.float64()
    return pa.binary() if pa.binary() in types else pa.string()


def read_json_lines(path: Path) -> pa.Table:
    try:
        return _parse_json(path)
    except pa.ArrowInvalid as error:
        fault = f"each key must keep one type ({error})"
    # PyArrow does not report the line number, so search for the faulty line.
    with io.BufferedReader(pa.input_stream(str(path))) as lines:
        for number, line in enumerate(lines, 1):
            try:
                msgspec.json.decode(line.removeprefix(BOM).strip() or b"{}", type=dict)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                fault = f"line {number} is not a JSON object ({error}; NaN is not JSON)"
                break
    raise InputError(f"{fault}. Correct that line, or copy the file again if it was cut short.")


def _parse_json(path: Path) -> pa.Table:
    blocks = pyarrow.json.ReadOptions(block_size=JSON_BLOCK_BYTES)

    def parse(schema: pa.Schema | None) -> list[pa.Table]:
        options = pyarrow.json.ParseOptions(explicit_schema=schema)
        return [
            spill(pyarrow.json.read_json(pa.py_buffer(_check_json(chunk)), blocks, options))
            for chunk in _iter_chunks(path)
        ]

    tables = parse(None)
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schemas = [table.schema for table in tables]
    tables.clear()
    with suppress(pa.ArrowException):
        return pa.concat_tables(parse(pa.unify_schemas(schemas, promote_options="permissive")))
    # Some types, such as dates followed by other text, can be inferred only from the whole file.
    return pyarrow.json.read_json(str(path), blocks)


def _check_json(chunk: bytes) -> bytes:
    """Limits depth and keys: PyArrow overflows on deep nesting, and makes each key a column."""
    unescaped = chunk.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in chunk else chunk
    marks = np.frombuffer(unescaped.translate(None, NOT_STRUCTURE).replace(b'""', b""), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    if np.where(opens, np.int8(1), np.int8(-1)).cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise InputError(
            f"a line is nested more than {MAX_DEPTH} deep, which is the limit, or many are "
            "never closed."
        )
    if len(set(JSON_KEY.findall(chunk, 0, 2**20))) > MAX_PARTS:
        raise InputError(f"its objects have more than {MAX_PARTS:,} keys, which is the limit.")
    return chunk


def _iter_chunks(path: Path, start: int = 0, quoted: bool = False) -> Iterator[bytes]:
    """Yields chunks of whole rows from byte `start`. If `quoted`, cells may hold line breaks."""
    _check_text_size(path)
    with pa.input_stream(str(path)) as stream:
        unpacked, content = len(stream.read(start)), stream.read(CHUNK_BYTES)
        while more := stream.read(CHUNK_BYTES):
            unpacked += len(more)
            check_size("the text", unpacked, path.stat().st_size, MAX_COMPRESSION)
            if stop := _last_row_end(content, quoted):
                yield content[:stop]
            elif len(content) > CHUNK_BYTES:
                raise InputError(f"a row exceeds {CHUNK_BYTES // 2**20} MiB, which is the limit.")
            content = content[stop:] + more
        yield content


def _check_text_size(path: Path) -> None:
    """Refuses a compression bomb early. It stops at the first block that compresses normally."""
    with pa.input_stream(str(path)) as stream:
        if not isinstance(stream, pa.CompressedInputStream):
            return
        unpacked, stored = 0, path.stat().st_size
        while len(content := stream.read(2**20)) > 50 * len(pa.compress(content, "lz4")):
            unpacked += len(content)
            check_size("the text", unpacked, stored, MAX_COMPRESSION)


def _last_row_end(content: bytes, quoted: bool) -> int:
    end = b"\n" if b"\n" in content else b"\r"
    last = stop = content.rfind(end) + 1
    quotes = content.count(b'"', 0, stop) if quoted else 0
    while quotes % 2 and stop > max(last - MAX_QUOTED_BYTES, 0):
        before = content.rfind(end, 0, stop - 1) + 1
        quotes, stop = quotes - content.count(b'"', before, stop), before
    # No cell is that long, so an unmatched quote is a stray one, as in 5" nail.
    return last if quotes % 2 else stop
