"""Unity ML-Agents' recordings. A step's reward and end are in the record after its own."""

from math import prod
from pathlib import Path

import numpy as np

from unbraid.data.engine_spec import EngineSpec, sensor_name
from unbraid.data.fields import Field, as_text
from unbraid.data.images import MAX_AS_NUMBERS
from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.data.stores.array_store import current_store
from unbraid.errors import EmptyRecordingError, abridged

NAME = "Unity ML-Agents"
PAIRINGS = {
    "next": "the next record's action",
    "same": "its own record's action",
    "mlagents": "its own record's action, and a record that closes an episode opens the next",
}


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(3)
    # A header's length, and its version.
    return path.suffix.lower() == ".demo" or (head[1:] == b"\x08\x01" and head[0] <= 32)


def read(path: Path, options: ReadOptions) -> Log:
    from unbraid.io.readers.unity.pairing import guessed_pairing
    from unbraid.io.readers.unity.records import records_in

    records = records_in(path)
    pairing, reason = (options.pairing, "") if options.pairing else guessed_pairing(records)
    notes = [
        f"Pairing {pairing}: an observation goes with {PAIRINGS[pairing]}"
        + f", since {reason}. Override with --pairing next, same or mlagents" * bool(reason)
        + ".",
        *records.notes,
    ]
    rows = np.flatnonzero(~records.done[:-1] | (pairing == "mlagents"))
    if not len(rows):
        raise EmptyRecordingError("every record closes an episode, so it holds no step.")
    lasts = np.union1d(np.flatnonzero(records.done[rows + 1]), [len(rows) - 1])
    closings, chosen = rows[lasts] + 1, rows + (pairing == "next")
    actions = current_store().taken(records.actions, chosen)
    acted = ~np.isnan(actions[:, 0])
    ends = lasts[records.done[closings]]
    if pairing == "next" and np.array_equal(actions[ends], records.actions[rows[ends]]):
        # The recorder does not refresh the action in a closing record.
        acted[ends] = False
    actions[~acted] = actions[acted.argmax()]
    masks, defied = _masks(records.engine, records.legal, rows, actions, acted)
    if defied:
        notes.append(f"{defied:,} actions are forbidden by their mask, and are taken as allowed.")
    if named := [f"{sensor_name(at)} is {name}" for at, name in enumerate(records.names) if name]:
        notes.append(f"Sensors: {abridged(named)}.")
    rewards, done = records.rewards[rows + 1], _action_fields(records.engine, actions)
    return Log(
        observations=tuple(
            Field(
                (sensor_name(at),),
                current_store().taken(values, rows),
                final=current_store().taken(values, closings),
                image=values.ndim == 4 and prod(values.shape[1:]) > MAX_AS_NUMBERS,
            )
            for at, values in enumerate(records.sensors)
            if values.size
        ),
        actions=done,
        rewards=rewards,
        lengths=np.diff(lasts, prepend=-1),
        terminated=records.done[closings] & ~records.timed_out[closings],
        episode_ids=as_text(np.arange(len(lasts))),
        action_known=None if acted.all() else acted,
        masks=masks,
        origins=rows,
        nested_actions=len(done) > 1,
        never_one_hot=True,
        engine=records.engine,
        notes=tuple(notes),
    )


def _action_fields(engine: EngineSpec, actions: np.ndarray) -> tuple[Field, ...]:
    """Hybrid actions are a dict of the two kinds."""
    amounts, ids = np.split(actions, [engine.continuous], 1)
    both, branches = bool(amounts.size and ids.size), tuple(map(range, engine.branches))
    fields = (
        Field(("continuous",) * both, amounts, discrete=False),
        Field(
            ("discrete",) * both, current_store().copied(ids, np.int32), discrete=True, ids=branches
        ),
    )
    return tuple(each for each in fields if each.values.size)


def _masks(
    engine: EngineSpec,
    legal: np.ndarray,
    rows: np.ndarray,
    actions: np.ndarray,
    acted: np.ndarray,
) -> tuple[np.ndarray | None, int]:
    """And how many actions defy them: Unity does not hold a person to its masks."""
    if legal.all():
        return None, 0
    masks, starts = current_store().taken(legal, rows), np.cumsum([0, *engine.branches[:-1]])
    taken = (
        np.flatnonzero(acted)[:, None],
        starts + actions[acted, engine.continuous :].astype(int),
    )
    defied = int((~masks[taken]).any(1).sum())
    masks[taken] = True
    return masks, defied
