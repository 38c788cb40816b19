"""What a reader hands over: episodes in the user's own values, before anything is guessed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unbraid.errors import InputError

# Beyond this, squares overflow float32. Real logs reach it only through sentinels and bad casts.
LARGEST_VALUE = 1e15


@dataclass(frozen=True, eq=False)
class Log:
    """`observations`, `actions` and `rewards` have a row per step; the rest one per episode."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None
    lengths: np.ndarray
    terminated: np.ndarray  # False where the recording stopped but the game would have gone on.
    episode_ids: list[str]
    final_observations: np.ndarray | None = None  # What followed each episode's last action.
    metadata: dict[str, list[str]] = field(default_factory=dict)
    declared_kind: str | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("observations", "actions", "rewards"):
            values = getattr(self, name)
            if values is not None and (found := first_unusable(values)):
                row, column, fault = found
                raise InputError(
                    f"{name}{column} {fault} at {self.place_of(row)}. "
                    "Correct the value, or remove that episode."
                )
        if self.final_observations is not None and (
            found := first_unusable(self.final_observations)
        ):
            episode, column, fault = found
            raise InputError(
                f"the observation{column} that follows episode {self.episode_ids[episode]} "
                f"{fault}. Correct the value, or remove that episode."
            )

    def place_of(self, row: int) -> str:
        stops = self.lengths.cumsum()
        episode = int(np.searchsorted(stops, row, "right"))
        step = row - (stops[episode] - self.lengths[episode])
        return f"row {row} (episode {self.episode_ids[episode]}, step {step}; counted from 0)"


def first_unusable(values: np.ndarray) -> tuple[int, str, str] | None:
    """The row, the column and the fault of the first value that cannot be trained on."""
    if values.dtype.kind != "f" or (
        float(values.min()) > -LARGEST_VALUE and float(values.max()) < LARGEST_VALUE
    ):
        return None
    table = values.reshape(len(values), -1)
    row, column = divmod(int(np.argmin(np.abs(table) < np.float32(LARGEST_VALUE))), table.shape[1])
    value = table[row, column]
    fault = "is NaN" if np.isnan(value) else "is infinite" if np.isinf(value) else ""
    return (
        row,
        f" column {column}" if table.shape[1] > 1 else "",
        fault or f"is absurdly large ({value:.3g})",
    )


def join(logs: Sequence[Log], names: Sequence[str]) -> Log:
    """The logs in order. Each episode remembers its own in the metadata column `source`."""
    if len(logs) == 1:
        return logs[0]
    for log, name in zip(logs[1:], names[1:], strict=True):
        _require_alike(logs[0], log, f"{names[0]} and {name} cannot be joined")
    kinds = {log.declared_kind for log in logs} - {None}
    if len(kinds) > 1:
        raise InputError(
            f"{', '.join(names)} cannot be joined: they declare different kinds of action "
            f"({', '.join(sorted(map(str, kinds)))})."
        )

    def stacked(name: str) -> np.ndarray:
        return np.concatenate([getattr(log, name) for log in logs])

    counts = [len(log.lengths) for log in logs]
    metadata = {"source": np.repeat(names, counts).tolist()}
    for key in dict.fromkeys(key for log in logs for key in log.metadata):
        metadata["own_source" if key == "source" else key] = [
            value
            for log, count in zip(logs, counts, strict=True)
            for value in log.metadata.get(key, [""] * count)
        ]
    all_have_final = all(log.final_observations is not None for log in logs)
    return Log(
        observations=stacked("observations"),
        actions=stacked("actions"),
        rewards=None if logs[0].rewards is None else stacked("rewards"),
        lengths=stacked("lengths"),
        terminated=stacked("terminated"),
        episode_ids=[episode_id for log in logs for episode_id in log.episode_ids],
        final_observations=stacked("final_observations") if all_have_final else None,
        metadata=metadata,
        declared_kind=kinds.pop() if kinds else None,
        notes=tuple(
            f"{name}: {note}" for log, name in zip(logs, names, strict=True) for note in log.notes
        ),
    )


def _require_alike(first: Log, other: Log, refusal: str) -> None:
    for name in ("observations", "actions"):
        ours, theirs = getattr(first, name).shape[1:], getattr(other, name).shape[1:]
        if ours != theirs:
            raise InputError(f"{refusal}: their {name} have shapes {ours} and {theirs}.")
    if (first.rewards is None) != (other.rewards is None):
        raise InputError(f"{refusal}: only one of them has rewards.")
