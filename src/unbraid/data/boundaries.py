"""Where episodes stop in a run of rows, and which of those stops are true ends."""

from dataclasses import dataclass

import numpy as np

from unbraid.errors import InputError


@dataclass(frozen=True, eq=False)
class Boundaries:
    stops: np.ndarray  # One past each episode's last row.
    terminated: np.ndarray
    notes: tuple[str, ...]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.stops, prepend=0)


def find_boundaries(
    terminals: np.ndarray,
    timeouts: np.ndarray,
    ids: np.ndarray | None = None,
    resets: np.ndarray | None = None,
) -> Boundaries:
    """All have a row per step. `resets` marks rows that the next row does not follow from."""
    stopped = timeouts.copy()
    notes = []
    if ids is not None:
        stopped |= np.append(ids[1:] != ids[:-1], True)
    elif resets is not None:
        if unflagged := int((resets & ~terminals & ~timeouts).sum()):
            notes.append(
                f"{unflagged} episodes stop where next_observations differs from the following "
                "row; they count as time-outs. Add timeouts or episode_id to say otherwise."
            )
        stopped |= resets
    # Some loggers hold the flag up while a goal stays reached. Where every row has it, though,
    # the episodes are one step long.
    held_up = terminals & np.append(terminals[1:], False) & ~stopped
    if ids is None and terminals.all():
        held_up[:] = False
    if held_up.any():
        notes.append(
            f"{held_up.sum()} terminal flags are followed at once by another; each such run is "
            "one end. If they are episodes of one step, add episode_id."
        )
    stopped |= terminals & ~held_up
    if not stopped.any():
        raise InputError(
            "nothing marks where episodes end. Add terminals, timeouts or episode_id, with a "
            "row per step."
        )
    if not stopped[-1]:
        loose = len(stopped) - 1 - np.flatnonzero(stopped)[-1]
        notes.append(f"The {loose} rows after the last end flag are kept as a truncated episode.")
        stopped[-1] = True
    last_rows = np.flatnonzero(stopped)
    return Boundaries(last_rows + 1, terminals[last_rows], tuple(notes))


def episode_order(ids: np.ndarray) -> np.ndarray:
    """The order of rows that brings each id's together, ids in order of first appearance."""
    _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return np.argsort(first_rows[inverse], kind="stable")
