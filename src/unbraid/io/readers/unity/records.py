"""The records of a `.demo` file, checked, and as arrays with a row each."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import proto
from google.protobuf.message import DecodeError

from unbraid.data.action_kinds import MAX_COLUMNS, MAX_IDS
from unbraid.data.engine_spec import EngineSpec
from unbraid.data.log import LARGEST_VALUE
from unbraid.data.stores.array_store import current_store
from unbraid.errors import EmptyRecordingError, InputError
from unbraid.io.limits import require_believable
from unbraid.io.readers.unity.messages import MESSAGES
from unbraid.io.readers.unity.sensors import sensed

BRAIN_AT = 33  # So many bytes are kept for the header.
NEWEST_VERSION = 1
OLDER_CONTINUOUS = 1
REMEDY = "The file is cut short or damaged: copy or record it again."


@dataclass(frozen=True, eq=False)
class Records:
    engine: EngineSpec
    names: list[str]  # Of the sensors, where they have any.
    sensors: list[np.ndarray]
    actions: np.ndarray  # NaN where a record has none.
    legal: np.ndarray
    rewards: np.ndarray
    done: np.ndarray
    timed_out: np.ndarray
    notes: list[str]

    def __len__(self) -> int:
        return len(self.done)


def records_in(path: Path) -> Records:
    if not (size := path.stat().st_size):
        raise InputError("the file is empty, without even a header. Record it again.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        header = _next(content, "Header", "the header")
        if content.tell() > BRAIN_AT or header.records < 0:
            raise InputError(f"the header cannot be read. {REMEDY}")
        if not 0 <= header.version <= NEWEST_VERSION:
            raise InputError(
                f"the header has version {header.version}, and up to {NEWEST_VERSION} are read."
            )
        content.seek(min(BRAIN_AT, size))
        brain = _next(content, "Brain", "the brain's parameters, before record 0,")
        start = content.tell()
        blank = not header.records and size - start <= BRAIN_AT
        # Counted first, so that no room is made for what a header merely claims.
        if (count := 0 if blank else sum(1 for _ in _each_record(content, header.records))) < 2:
            raise EmptyRecordingError(
                f"a step takes two records, and it has {count}. Record for longer."
            )
        notes = _notes_on_count(header.records, size - content.tell())
        content.seek(start)
        return _arrays(brain, _each_record(content, count), count, size, notes)


def _notes_on_count(declared: int, left: int) -> list[str]:
    if not declared:
        return ["The recorder was never closed, so the records are read to the file's end."]
    # The recorder leaves a copy of the header there.
    return [f"{left:,} bytes after the header's {declared:,} records are not read."] * (
        left > BRAIN_AT
    )


def _next(content: Any, kind: str, place: str) -> Any:
    start = content.tell()
    try:
        message = proto.parse_length_prefixed(MESSAGES[kind], content)
    except (DecodeError, ValueError, OverflowError):
        raise InputError(f"{place} cannot be read, at byte {start:,}. {REMEDY}") from None
    if message is None:
        raise InputError(f"the file ends before {place.rstrip(',')}. {REMEDY}")
    return message


def _each_record(content: mmap.mmap, count: int) -> Iterator[Any]:
    at, among = 0, f" of {count}" * bool(count)
    while at < count if count else content.tell() < len(content):
        record = _next(content, "Record", place := f"record {at}{among} (counted from 0)")
        if not record.info.observations:
            raise InputError(f"{place} has no observations. {REMEDY}")
        yield record
        at += 1


def _arrays(brain: Any, records: Iterator[Any], count: int, size: int, notes: list[str]) -> Records:
    found, has_others, grouped = None, False, False
    for at, record in enumerate(records):
        try:
            seen = list(map(sensed, record.info.observations))
            if found is None:
                found = _empty(_behaviour(brain, seen), record, count, size, notes)
                has_others = _has_other_fields(record)
            elif not has_others and _has_other_fields(record):
                raise InputError("it has a field that no record has")
            _fill(found, at, record, seen)
        except InputError as error:
            cause = str(error).rstrip(".")
            raise InputError(
                f"record {at} of {count} (counted from 0): {cause}. {REMEDY}"
            ) from None
        grouped = grouped or bool(record.info.group_reward)
    assert found
    notes += ["The group's rewards are not used, only the agent's own."] * grouped
    return found


def _behaviour(brain: Any, seen: list[np.ndarray]) -> EngineSpec:
    continuous, branches = brain.actions.continuous, tuple(brain.actions.branches)
    if not (continuous or branches):
        sizes = tuple(brain.older_sizes)
        older = brain.older_kind == OLDER_CONTINUOUS
        continuous, branches = (sum(sizes[:1]), ()) if older else (0, sizes)
    sound = continuous >= 0 and all(0 < size <= MAX_IDS for size in branches)
    if not (sound and 0 < continuous + len(branches) <= MAX_COLUMNS):
        raise InputError(
            f"the brain declares {continuous} continuous actions and the branches "
            f"{list(branches[:20])}"
        )
    return EngineSpec(tuple(each.shape for each in seen), continuous, branches)


def _empty(engine: EngineSpec, first: Any, count: int, size: int, notes: list[str]) -> Records:
    width, flags = engine.continuous + len(engine.branches), sum(engine.branches)
    values = sum(int(np.prod(shape)) for shape in engine.sensors) + width + flags
    require_believable("the records", count * values, size)
    return Records(
        engine=engine,
        names=[each.name.decode(errors="replace") for each in first.info.observations],
        sensors=[current_store().empty((count, *shape), np.float32) for shape in engine.sensors],
        actions=current_store().empty((count, width), np.float32),
        legal=current_store().empty((count, flags), bool),
        rewards=np.empty(count, np.float32),
        done=np.empty(count, bool),
        timed_out=np.empty(count, bool),
        notes=notes,
    )


def _has_other_fields(record: Any) -> bool:
    """Protobuf takes a field whose number was damaged for one of a later version."""
    size = record.ByteSize()
    record.DiscardUnknownFields()
    return record.ByteSize() != size


def _fill(found: Records, at: int, record: Any, seen: list[np.ndarray]) -> None:
    engine, info, given = found.engine, record.info, record.action
    if (shapes := tuple(each.shape for each in seen)) != engine.sensors:
        raise InputError(f"its sensors are {shapes}, and the first record's {engine.sensors}")
    action = [*given.continuous, *given.discrete] or list(given.older)
    if len(action) != found.actions.shape[1] and (action or at < len(found) - 1):
        raise InputError(f"its action has {len(action)} values, not {found.actions.shape[1]}")
    for choice, size in zip(action[engine.continuous :], engine.branches, strict=False):
        if not (0 <= choice < size and choice == int(choice)):
            raise InputError(f"its action is {choice:g} in a branch of {size}")
    if len(info.forbidden) not in (0, found.legal.shape[1]):
        raise InputError(f"its mask has {len(info.forbidden)} flags, not {found.legal.shape[1]}")
    numbers = *seen, np.array([info.reward, *action])
    if not all((np.abs(each) < LARGEST_VALUE).all() for each in numbers):
        raise InputError("a value is NaN, infinite or absurdly large")
    for column, values in zip(found.sensors, seen, strict=True):
        column[at] = values
    found.actions[at] = action or np.nan
    found.legal[at] = np.logical_not(info.forbidden) if info.forbidden else True
    found.rewards[at], found.done[at], found.timed_out[at] = info.reward, info.done, info.timed_out
