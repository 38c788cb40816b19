"""JSON Lines: an object for each step."""

import io
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from unbraid.data.fields import MAX_DEPTH, MAX_PARTS
from unbraid.errors import InputError
from unbraid.io.tables.spill import spilled
from unbraid.io.tables.text_chunks import pieces_of

BOM = b"\xef\xbb\xbf"
BLOCK_BYTES = 2**24
KEY = re.compile(rb'"([^"\\]*)" ?:')
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def read_json_lines(path: Path) -> pa.Table:
    try:
        return _table(path)
    except pa.ArrowInvalid as error:
        fault = f"each key must keep one type ({error})"
    # PyArrow does not say where.
    with io.BufferedReader(pa.input_stream(str(path))) as lines:
        for number, line in enumerate(lines, 1):
            try:
                msgspec.json.decode(line.removeprefix(BOM).strip() or b"{}", type=dict)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                fault = f"line {number} is not a JSON object ({error}; NaN is not JSON)"
                break
    raise InputError(f"{fault}. Correct that line, or copy the file again if it was cut short.")


def _table(path: Path) -> pa.Table:
    blocks = pyarrow.json.ReadOptions(block_size=BLOCK_BYTES)

    def parsed(schema: pa.Schema | None) -> list[pa.Table]:
        options = pyarrow.json.ParseOptions(explicit_schema=schema)
        return [
            spilled(pyarrow.json.read_json(pa.py_buffer(_checked(piece)), blocks, options))
            for piece in pieces_of(path)
        ]

    tables = parsed(None)
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schemas = [table.schema for table in tables]
    tables.clear()
    with suppress(pa.ArrowException):
        return pa.concat_tables(parsed(pa.unify_schemas(schemas, promote_options="permissive")))
    # Such as dates that turn into other text, which only a reading of the whole can settle.
    return pyarrow.json.read_json(str(path), blocks)


def _checked(piece: bytes) -> bytes:
    """PyArrow overflows its stack on deep nesting, and gives every key a cell in every row."""
    unescaped = piece.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in piece else piece
    marks = np.frombuffer(unescaped.translate(None, NOT_STRUCTURE).replace(b'""', b""), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    if np.where(opens, np.int8(1), np.int8(-1)).cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise InputError(
            f"a line is nested more than {MAX_DEPTH} deep, which is the limit, or many are "
            "never closed."
        )
    if len(set(KEY.findall(piece, 0, 2**20))) > MAX_PARTS:
        raise InputError(f"its objects have more than {MAX_PARTS:,} keys, which is the limit.")
    return piece
