"""Parquet and Arrow files, read a part at a time once what they declare is believable."""

import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from unbraid.data.stores.array_store import BLOCK_BYTES
from unbraid.io.limits import ALWAYS_BELIEVED, require_believable
from unbraid.io.tables.spill import spilled

CELL_BYTES = 8  # What a row costs in each column, however well it was packed.


def open_parquet(path: Path) -> pyarrow.parquet.ParquetFile:
    return pyarrow.parquet.ParquetFile(
        str(path), buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
    )


def read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    with open_parquet(path) as file:
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        rows = max(file.metadata.num_rows, sum(group.num_rows for group in groups))
        declared, repeated = rows * CELL_BYTES * file.metadata.num_columns, 0
        for group in groups:
            for chunk in map(group.column, range(group.num_columns)):
                declared += max(chunk.num_values, chunk.total_uncompressed_size)
                # A text is stored once, and unpacked for each row that has it.
                if chunk.physical_type.endswith("BYTE_ARRAY"):
                    repeated += chunk.num_values * chunk.total_uncompressed_size
        stored = path.stat().st_size
        require_believable(f"its {rows:,} rows", declared, stored)
        if not rows or (declared <= BLOCK_BYTES and repeated <= ALWAYS_BELIEVED):
            return spilled(file.read(columns))
        names = file.schema_arrow.names if columns is None else columns
        return pa.table([_column(file, name, stored) for name in names], names)


def _column(file: pyarrow.parquet.ParquetFile, name: str, stored: int) -> pa.ChunkedArray:
    """By itself, since each column that is open holds a page and a dictionary."""
    width = max(next(file.iter_batches(1, columns=[name])).nbytes, CELL_BYTES)
    chunks, unpacked = [], 0
    for batch in file.iter_batches(min(max(BLOCK_BYTES // 8 // width, 1), 2**17), columns=[name]):
        unpacked += batch.nbytes
        require_believable(f"the column {name}", unpacked, stored)
        chunks += spilled(pa.table(batch))[name].chunks
    return pa.chunked_array(chunks)


def read_arrow(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
        reader = pa.ipc.open_file(content)
        # After its signature, the file is a stream.
        _require_believable_stream(content[8:], len(reader.schema))
        tables = [reader.schema.empty_table()]
        for at in range(reader.num_record_batches):
            batch = reader.get_batch(at)
            # Arrow's own format is used as it lies on disk, so a damaged offset would be followed.
            batch.validate(full=True)
            tables.append(spilled(pa.table(batch)))
    return pa.concat_tables(tables[1:] or tables)


def read_arrow_stream(path: Path) -> pa.Table:
    """Mapped, and not copied."""
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    reader = pa.ipc.open_stream(content)
    _require_believable_stream(content, len(reader.schema))
    table = reader.read_all()
    table.validate(full=True)
    return table


def _require_believable_stream(content: pa.Buffer, columns: int) -> None:
    """PyArrow tells a batch's size only once it is unpacked, so its header is read here."""
    rows = values = 0
    try:
        for message in pa.ipc.MessageReader.open_stream(content):
            if message.type == "record batch":
                lengths = _lengths(message.metadata.to_pybytes())
                rows, values = rows + lengths[0], values + sum(lengths)
    except (OSError, pa.ArrowInvalid):
        pass  # Some writers put the schema in the footer alone. Damage shows when it is read.
    require_believable(f"its {rows:,} rows", rows * CELL_BYTES * columns + values, content.size)


def _lengths(header: bytes) -> list[int]:
    """Of each array in a batch: Message.header.nodes, in Arrow's Message.fbs."""

    def number(kind: str, at: int) -> int:
        return struct.unpack_from(f"<{kind}", header, at)[0]

    at = number("I", 0)
    for slot in (2, 1):
        at += number("H", at - number("i", at) + 4 + 2 * slot)
        at += number("I", at)
    return [number("q", at + 4 + 16 * node) for node in range(number("I", at))] or [0]
