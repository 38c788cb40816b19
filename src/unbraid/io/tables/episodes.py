"""Finds the episodes in a table's rows: their boundaries, ids and metadata."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unbraid.data.boundaries import Marks, by_first_appearance
from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.data.roles import role_by_name
from unbraid.data.stores.array_store import blocks_of, current_store
from unbraid.errors import InputError, abridged
from unbraid.io.tables import cells
from unbraid.io.tables.column_roles import Columns
from unbraid.io.tables.columnar import take_rows

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


class Files(NamedTuple):
    """The files that were concatenated into one table, and the number of rows in each."""

    names: list[str]
    sizes: np.ndarray

    def file_of(self, rows: np.ndarray) -> np.ndarray:
        return self.sizes.cumsum().searchsorted(rows, "right")


def episode_marks(columns: Columns, files: Files | None) -> Marks:
    table = columns.table
    terminals, timeouts, dones = (
        cells.parse_flags(names[0], table[names[0]]).reshape(table.num_rows)
        if (names := columns.with_role(role))
        else np.zeros(table.num_rows, bool)
        for role in ("terminal", "timeout", "done")
    )
    if columns.with_role("terminal"):
        timeouts = timeouts | dones
    elif timeouts.any() and dones[timeouts].all():
        terminals = dones & ~timeouts
        name = columns.with_role("done")[0]
        columns.notes.append(
            f"{name} is also set at every time-out, so it marks termination only elsewhere. "
            f"Override with --column {name}=terminal."
        )
    else:
        terminals = dones

    steps = None
    for name in columns.with_role("step"):
        steps = current_store().copy(columns.numbers(name).reshape(table.num_rows), float)
        if not np.isfinite(steps).all():
            raise InputError(f"{name} is not a number at row {np.isfinite(steps).argmin()}.")
    ids = None
    for name in columns.with_role("episode"):
        codes, texts = cells.encode_ids(table[name])
        _check_ids(name, table[name], codes, texts)
        ids = by_first_appearance(codes) if ids is None else _combine_ids(ids, codes, len(texts))
    if files:
        file_ids = current_store().from_blocks(
            table.num_rows, lambda rows: files.file_of(np.r_[rows])
        )
        if not _ids_are_global(ids, steps, file_ids):
            ids = file_ids if ids is None else _combine_ids(ids, file_ids, len(files.names))
    return Marks(terminals, timeouts, ids, steps)


def _combine_ids(ids: np.ndarray, more: np.ndarray, count: int) -> np.ndarray:
    keys = current_store().from_blocks(
        len(ids), lambda i: ids[i].astype(np.int64) * count + more[i]
    )
    return by_first_appearance(keys)


def _check_ids(name: str, column: cells.Column, codes: np.ndarray, texts: list[str]) -> None:
    if texts[0] == "":
        raise InputError(
            f"{name} is empty at row {codes.argmin()} (counted from 0). Every row needs its "
            "episode: fill it in, or remove the row."
        )
    for code, text in enumerate(texts):
        if text.casefold().rstrip(":") in SUMMARIES and (codes == code).sum() == 1:
            row = (codes == code).argmax()
            raise InputError(f"row {row} (counted from 0) is a {text!r}, not a step. Remove it.")
    if pa.types.is_floating(column.type) and pc.max(pc.abs(column)).as_py() > 2**53:
        raise InputError(f"{name} holds numbers too long to tell apart. Save them as text.")


def _ids_are_global(ids: np.ndarray | None, steps: np.ndarray | None, files: np.ndarray) -> bool:
    """Returns whether ids mean the same in all files, because steps continue across files."""
    if ids is None or steps is None:
        return False
    # Two common cases need no sort: the files share no id, or two begin with the same id and step.
    firsts = np.flatnonzero(np.append(True, files[1:] != files[:-1]))
    if (np.maximum.reduceat(ids, firsts)[:-1] < np.minimum.reduceat(ids, firsts)[1:]).all():
        return True
    if len(set(zip(ids[firsts], steps[firsts], strict=True))) < len(firsts):
        return False
    order = np.lexsort((steps, ids))
    inside = np.diff(ids[order]) == 0
    strides, crossing = np.diff(steps[order])[inside], np.diff(files[order])[inside] != 0
    return bool(strides.all() and (strides[crossing] <= strides[~crossing].max(initial=1)).all())


def add_episode_metadata(
    log: Log, columns: Columns, files: Files | None, options: ReadOptions
) -> Log:
    """Adds ids and metadata. Times come from an episode's first row, and the rest from its last."""
    table, stops = columns.table, log.lengths.cumsum()
    first_rows, last_rows = log.origins_of(stops - log.lengths), log.origins_of(stops - 1)

    def texts(name: str, rows: np.ndarray) -> list[str]:
        return list(map(cells.clean_id, cells.as_strings(take_rows(table[name], rows)).to_pylist()))

    times = columns.with_role("time")
    metadata = {
        name: texts(name, first_rows if name in times else last_rows)
        for name in columns.with_role("metadata", "time")
    }
    keys = [texts(name, first_rows) for name in columns.with_role("episode")]
    # Part of a compound id, such as the player within a match, may be needed for --group.
    metadata |= {
        name: values
        for name, values in zip(columns.with_role("episode"), keys, strict=True)
        if options.keeps(name) or (len(keys) > 1 and role_by_name(name) != "episode")
    }
    if files:
        file_names = [files.names[i] for i in files.file_of(first_rows)]
        renamed = {"own_file" if key == "file" else key: value for key, value in metadata.items()}
        metadata = {"file": file_names} | renamed
        if len(set(zip(*keys, strict=True))) < len(file_names):
            keys.insert(0, [name.removesuffix(".gz").rsplit(".", 1)[0] for name in file_names])
    ids = ["/".join(parts) for parts in zip(*keys, strict=True)] or log.episode_ids
    flat = [name for name in columns.with_role("metadata") if not cells.is_list(table[name])]
    changed = {name: row for name in flat if (row := _first_change(log, table[name]))}
    notes = _warnings(log, columns, list(changed)) if log.bounded else []
    log = replace(log, episode_ids=ids, metadata=metadata, notes=(*log.notes, *notes))
    if files:
        firsts = files.sizes.cumsum() - files.sizes

        def file_rows(block: slice) -> np.ndarray:
            rows = log.origins_of(np.arange(block.start, block.stop))
            return rows - firsts[files.file_of(rows)]

        log = replace(log, origins=current_store().from_blocks(log.steps, file_rows))
    return replace(log, varying={name: log.place_of(row) for name, row in changed.items()})


def _differences(log: Log, column: cells.Column) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each block's first row, and the differences between its rows within episodes."""
    lasts = log.lengths.cumsum() - 1
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    # The blocks are sized for eight numbers per row, because ranking needs extra memory.
    for block in blocks_of(np.broadcast_to(0, (log.steps - 1, 8))):
        rows = slice(block.start, block.stop + 1)
        part = column[rows] if log.origins is None else take_rows(column, log.origins[rows])
        values = (part if numeric else pc.rank(part, tiebreaker="dense")).to_numpy().astype(float)
        diffs = np.where(np.isnan(values[1:]) & np.isnan(values[:-1]), 0, np.diff(values))
        diffs[lasts[(lasts >= block.start) & (lasts < block.start + len(diffs))] - block.start] = 0
        yield block.start, diffs


def _first_change(log: Log, column: cells.Column) -> int | None:
    """Returns the first row that differs from the previous row of its episode."""
    for start, diffs in _differences(log, column):
        if diffs.any():
            return start + int(np.flatnonzero(diffs)[0]) + 1
    return None


def _warnings(log: Log, columns: Columns, changed: list[str]) -> list[str]:
    table = columns.table

    def decreases(name: str) -> bool:
        return any((diffs < 0).any() for _, diffs in _differences(log, table[name]))

    flat = [name for name in columns.roles if not cells.is_list(table[name])]
    guessed = {name: columns.roles[name] for name in flat if name not in columns.given}
    notes = []
    if varying := [name for name in changed if name in guessed]:
        notes.append(
            f"These change within episodes, and each keeps the last value: {abridged(varying)}. "
            "If they separate different players' rows, pass --column NAME=episode for them too."
        )
    categories = [name for name, role in guessed.items() if role == "category"]
    fixed = [name for name in categories if not _first_change(log, table[name])]
    if fixed and log.lengths.max() > 1:
        notes.append(
            f"Observed, though they never change within an episode: {abridged(fixed)}. If one "
            "names the player or the style, it hides the styles. Pass --column NAME=metadata."
        )
    clocks = [name for name in guessed if guessed[name] == "time"]
    clocks = [name for name in clocks if not cells.is_text(table[name])]
    if not columns.with_role("step") and (backwards := list(filter(decreases, clocks))):
        notes.append(
            f"{backwards[0]} runs backwards within episodes, and rows are taken in the file's "
            "order. Sort them, or add a step column."
        )
    return notes
