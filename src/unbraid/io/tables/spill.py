"""Arrow tables that count against the memory budget, and so lie in mapped files past it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from unbraid.data.stores.array_store import BLOCK_BYTES, current_store


def spilled(table: pa.Table) -> pa.Table:
    """A copy whose buffers are one array of the scratch."""

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)

    write(measure := pa.MockOutputStream())
    content = pa.py_buffer(current_store().empty((measure.size(),), np.uint8))
    write(pa.FixedSizeBufferWriter(content))
    return pa.ipc.open_stream(content).read_all()


def changed(table: pa.Table, change: Callable[[pa.Table], pa.Table]) -> pa.Table:
    """`change` of all its rows, a block at a time."""
    size = max(BLOCK_BYTES * table.num_rows // max(table.nbytes, 1), 1)
    starts = range(0, max(table.num_rows, 1), size)
    return pa.concat_tables(spilled(change(table.slice(start, size))) for start in starts)


def taken(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Arrow's own `take` first joins all the chunks."""
    order = np.argsort(rows, kind="stable")
    starts = np.cumsum([0, *map(len, column.chunks)])
    groups = np.split(rows[order], rows[order].searchsorted(starts[1:-1]))
    parts = [column.chunk(at).take(own - starts[at]) for at, own in enumerate(groups) if len(own)]
    return pa.chunked_array(parts, column.type).take(np.argsort(order))
