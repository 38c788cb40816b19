"""What a table's rows say about episodes: where they stop, their ids, and their metadata."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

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
from unbraid.io.tables.column_roles import Cast
from unbraid.io.tables.spill import taken

SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


@dataclass(frozen=True, eq=False)
class Files:
    """Where the rows of a folder's table came from."""

    names: list[str]
    rows: np.ndarray  # How many each gave.

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self.rows.cumsum().searchsorted(rows, "right")


def marks_of(table: pa.Table, cast: Cast, decimal: cells.DecimalMark, files: Files | None) -> Marks:
    terminals, timeouts, dones = (
        cells.flags_of(names[0], table[names[0]]).reshape(table.num_rows)
        if (names := cast.named(role))
        else np.zeros(table.num_rows, bool)
        for role in ("terminal", "timeout", "done")
    )
    if cast.named("terminal"):
        timeouts = timeouts | dones
    elif timeouts.any() and dones[timeouts].all():
        terminals = dones & ~timeouts
        cast.notes.append(
            f"{cast.named('done')[0]} is set at every time-out too, so it marks a true end only "
            f"elsewhere. Override with --column {cast.named('done')[0]}=terminal."
        )
    else:
        terminals = dones

    steps = None
    for name in cast.named("step"):
        steps = cells.numbers_of(name, table[name], decimal)[0].reshape(table.num_rows)
        steps = current_store().copied(steps, float)
        if not np.isfinite(steps).all():
            raise InputError(f"{name} is not a number at row {np.isfinite(steps).argmin()}.")
    ids = None
    for name in cast.named("episode"):
        own, texts = cells.ids_of(table[name])
        _require_sound_ids(name, table[name], own, texts)
        ids = by_first_appearance(own) if ids is None else _paired(ids, own, len(texts))
    if files:
        own = current_store().filled(
            table.num_rows, lambda at: files.of(np.arange(at.start, at.stop))
        )
        if not _span_files(ids, steps, own):
            ids = own if ids is None else _paired(ids, own, len(files.names))
    return Marks(terminals, timeouts, ids, steps)


def _paired(ids: np.ndarray, more: np.ndarray, count: int) -> np.ndarray:
    pairs = current_store().filled(len(ids), lambda at: ids[at].astype(np.int64) * count + more[at])
    return by_first_appearance(pairs)


def _require_sound_ids(name: str, column: cells.Column, own: np.ndarray, texts: list[str]) -> None:
    if texts[0] == "":
        raise InputError(
            f"{name} is empty at row {own.argmin()} (counted from 0). Every row needs its "
            "episode: fill it in, or remove the row."
        )
    for at, text in enumerate(texts):
        if text.casefold().rstrip(":") in SUMMARIES and len(rows := np.flatnonzero(own == at)) == 1:
            raise InputError(
                f"row {rows[0]} (counted from 0) is a {text!r}, not a step. Remove it."
            )
    if pa.types.is_floating(column.type) and pc.max(pc.abs(column)).as_py() > 2**53:
        raise InputError(f"{name} holds numbers too long to tell apart. Save them as text.")


def _span_files(ids: np.ndarray | None, steps: np.ndarray | None, files: np.ndarray) -> bool:
    """Ids mean the same in all files if an episode's steps go on from one file to the next."""
    if ids is None or steps is None:
        return False
    # The two usual cases need no sorting: each file has ids of its own, or begins as another does.
    firsts = np.flatnonzero(np.append(True, files[1:] != files[:-1]))
    if (np.maximum.reduceat(ids, firsts)[:-1] < np.minimum.reduceat(ids, firsts)[1:]).all():
        return True
    if len(set(zip(ids[firsts], steps[firsts], strict=True))) < len(firsts):
        return False
    order = np.lexsort((steps, ids))
    inside = np.diff(ids[order]) == 0
    strides, crossing = np.diff(steps[order])[inside], np.diff(files[order])[inside] != 0
    return bool(strides.all() and (strides[crossing] <= strides[~crossing].max(initial=1)).all())


def described(
    log: Log, table: pa.Table, cast: Cast, files: Files | None, options: ReadOptions
) -> Log:
    """With its episodes' ids and metadata. Times are the first row's, and the rest the last's."""
    stops = log.lengths.cumsum()
    first_rows, last_rows = log.origins_of(stops - log.lengths), log.origins_of(stops - 1)

    def texts(name: str, rows: np.ndarray) -> list[str]:
        return [
            cells.plain_id(each) for each in cells.as_strings(taken(table[name], rows)).to_pylist()
        ]

    times = cast.named("time")
    metadata = {
        name: texts(name, first_rows if name in times else last_rows)
        for name in cast.named("metadata", "time")
    }
    keys = [texts(name, first_rows) for name in cast.named("episode")]
    # A part of the id, such as the player within a match, may be what groups the episodes.
    metadata |= {
        name: values
        for name, values in zip(cast.named("episode"), keys, strict=True)
        if options.keeps(name) or (len(keys) > 1 and role_by_name(name) != "episode")
    }
    if files:
        own = [files.names[at] for at in files.of(first_rows)]
        metadata = {"file": own} | {
            f"own_{k}" if k == "file" else k: v for k, v in metadata.items()
        }
        if len(set(zip(*keys, strict=True))) < len(own):
            keys.insert(0, [name.removesuffix(".gz").rsplit(".", 1)[0] for name in own])
    ids = ["/".join(parts) for parts in zip(*keys, strict=True)] or log.episode_ids
    flat = [name for name in cast.named("metadata") if not cells.is_list(table[name])]
    changed = {name: row for name in flat if (row := _first_change(log, table[name]))}
    notes = _warnings(log, table, cast, list(changed)) if log.bounded else []
    log = replace(log, episode_ids=ids, metadata=metadata, notes=(*log.notes, *notes))
    if files:
        firsts = files.rows.cumsum() - files.rows

        def in_own_file(block: slice) -> np.ndarray:
            rows = log.origins_of(np.arange(block.start, block.stop))
            return rows - firsts[files.of(rows)]

        log = replace(log, origins=current_store().filled(log.steps, in_own_file))
    return replace(log, varying={name: log.place_of(row) for name, row in changed.items()})


def _differences(log: Log, column: cells.Column) -> Iterator[tuple[int, np.ndarray]]:
    """For each block of rows, its first, and what each changes by within its episode."""
    lasts = log.lengths.cumsum() - 1
    numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    # Ranking takes several numbers for each row.
    for block in blocks_of(np.broadcast_to(0, (log.steps - 1, 8))):
        rows = slice(block.start, block.stop + 1)
        own = column[rows] if log.origins is None else taken(column, log.origins[rows])
        values = (own if numeric else pc.rank(own, tiebreaker="dense")).to_numpy().astype(float)
        steps = np.where(np.isnan(values[1:]) & np.isnan(values[:-1]), 0, np.diff(values))
        steps[lasts[(lasts >= block.start) & (lasts < block.start + len(steps))] - block.start] = 0
        yield block.start, steps


def _first_change(log: Log, column: cells.Column) -> int | None:
    """The first row that differs from the one before it in its episode."""
    for start, steps in _differences(log, column):
        if steps.any():
            return start + int(np.flatnonzero(steps)[0]) + 1
    return None


def _warnings(log: Log, table: pa.Table, cast: Cast, changed: list[str]) -> list[str]:
    def falls(name: str) -> bool:
        return any((steps < 0).any() for _, steps in _differences(log, table[name]))

    flat = [name for name in cast.roles if not cells.is_list(table[name])]
    guessed = {name: cast.roles[name] for name in flat if name not in cast.given}
    notes = []
    if varying := [name for name in changed if name in guessed]:
        notes.append(
            f"These change within episodes, and each keeps the last value: {abridged(varying)}. "
            "If they tell mixed players' rows apart, pass --column NAME=episode for them too."
        )
    categories = [name for name, role in guessed.items() if role == "category"]
    fixed = [name for name in categories if not _first_change(log, table[name])]
    if fixed and log.lengths.max() > 1:
        notes.append(
            f"Observed, though they never change within an episode: {abridged(fixed)}. A label "
            "there hides the styles; keep it out with --column NAME=metadata."
        )
    clocks = [
        name for name, role in guessed.items() if role == "time" and not cells.is_text(table[name])
    ]
    if not cast.named("step") and (backwards := list(filter(falls, clocks))):
        notes.append(
            f"{backwards[0]} runs backwards within episodes, and rows are taken in the file's "
            "order. Sort them, or add a step column."
        )
    return notes
