"""A text file, compressed or not, in pieces of whole rows."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from unbraid.errors import InputError
from unbraid.io.limits import require_believable

PIECE_BYTES = 2**24
# Tables of real play shrink some tens of times, and one row over and over a thousand.
MAX_COMPRESSION = 500
MAX_QUOTED_BYTES = 2**20


def pieces_of(path: Path, start: int = 0, quoted: bool = False) -> Iterator[bytes]:
    """From byte `start`. Where cells are `quoted`, a line break in one ends no row."""
    _require_believable_text(path)
    with pa.input_stream(str(path)) as stream:
        unpacked, content = len(stream.read(start)), stream.read(PIECE_BYTES)
        while more := stream.read(PIECE_BYTES):
            unpacked += len(more)
            require_believable("the text", unpacked, path.stat().st_size, MAX_COMPRESSION)
            stop = _last_break(content, quoted)
            if stop:
                yield content[:stop]
            elif len(content) > PIECE_BYTES:
                raise InputError(f"a row passes {PIECE_BYTES // 2**20} MiB, which is the limit.")
            content = content[stop:] + more
        yield content


def _require_believable_text(path: Path) -> None:
    """Unpacking alone is far quicker than parsing, and stops at the first sign of real content."""
    with pa.input_stream(str(path)) as stream:
        if not isinstance(stream, pa.CompressedInputStream):
            return
        unpacked, stored = 0, path.stat().st_size
        while len(content := stream.read(2**20)) > 50 * len(pa.compress(content, "lz4")):
            unpacked += len(content)
            require_believable("the text", unpacked, stored, MAX_COMPRESSION)


def _last_break(content: bytes, quoted: bool) -> int:
    end = b"\n" if b"\n" in content else b"\r"
    last = stop = content.rfind(end) + 1
    marks = content.count(b'"', 0, stop) if quoted else 0
    while marks % 2 and stop > max(last - MAX_QUOTED_BYTES, 0):
        before = content.rfind(end, 0, stop - 1) + 1
        marks, stop = marks - content.count(b'"', before, stop), before
    # No cell is that long, so the odd mark is a stray one, as in 5" nail.
    return last if marks % 2 else stop
