"""Several logs as one."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from unbraid.data.fields import Field, concatenated
from unbraid.data.images import MAX_AS_NUMBERS
from unbraid.data.log import Log
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, abridged, naming


def join(logs: Sequence[Log], names: Sequence[str], column: str | None = "source") -> Log:
    """The logs in order. Each episode remembers its log's name in the metadata `column`."""
    if len(logs) == 1:
        return logs[0]
    if any(log.masks is not None for log in logs):
        logs = list(map(_with_masks, logs))
    first = logs[0]
    observations, actions = [first.observations], [first.actions]
    for log, name in zip(logs[1:], names[1:], strict=True):
        with naming(f"{names[0]} and {name} cannot be joined"):
            observations.append(_matched(first.observations, log.observations, "observations"))
            actions.append(_matched(first.actions, log.actions, "actions"))
            _require_alike(first, log)

    def stacked(name: str) -> np.ndarray:
        return current_store().joined([getattr(log, name) for log in logs])

    counts = [len(log.lengths) for log in logs]
    metadata = {column: np.repeat(names, counts).tolist()} if column else {}
    for key in dict.fromkeys(key for log in logs for key in log.metadata):
        metadata[f"own_{key}" if key == column else key] = [
            value
            for log, count in zip(logs, counts, strict=True)
            for value in log.metadata.get(key, [""] * count)
        ]
    acted = [
        np.ones(log.steps, bool) if log.action_known is None else log.action_known for log in logs
    ]
    noted: dict[str, list[str]] = {}
    for log, name in zip(logs, names, strict=True):
        for note in log.notes:
            noted.setdefault(note, []).append(name)
    return Log(
        observations=tuple(map(concatenated, zip(*observations, strict=True))),
        actions=tuple(map(concatenated, zip(*actions, strict=True))),
        rewards=None if first.rewards is None else stacked("rewards"),
        lengths=stacked("lengths"),
        terminated=stacked("terminated"),
        episode_ids=[episode_id for log in logs for episode_id in log.episode_ids],
        metadata=metadata,
        varying={
            f"own_{key}" if key == column else key: f"{place} of {name}"
            for log, name in zip(logs, names, strict=True)
            for key, place in log.varying.items()
        },
        action_known=np.concatenate(acted)
        if any(log.action_known is not None for log in logs)
        else None,
        masks=None if first.masks is None else stacked("masks"),
        origins=current_store().joined([_origins(log) for log in logs]),
        mask_names=first.mask_names,
        nested_actions=first.nested_actions,
        never_one_hot=any(log.never_one_hot for log in logs),
        roles={name: role for log in logs for name, role in log.roles.items()},
        unread=tuple(dict.fromkeys(name for log in logs for name in log.unread)),
        engine=next((log.engine for log in logs if log.engine), None),
        notes=tuple(f"{abridged(where, most=3)}: {note}" for note, where in noted.items()),
    )


def _with_masks(log: Log) -> Log:
    """A recording of Unity's has none if nothing was ever forbidden in it."""
    if log.masks is not None or not log.engine:
        return log
    return replace(log, masks=np.broadcast_to(True, (log.steps, sum(log.engine.branches))))


def _origins(log: Log) -> np.ndarray:
    if log.origins is not None:
        return log.origins
    return current_store().filled(log.steps, lambda block: np.arange(block.start, block.stop))


def _matched(ours: Sequence[Field], theirs: Sequence[Field], role: str) -> tuple[Field, ...]:
    """`theirs` in the order of `ours`. A lone array needs no name to match."""
    if not (
        len(ours) == len(theirs) == 1 and (ours[0].shape or theirs[0].shape or not ours[0].path)
    ):
        first, second = (
            {field.name.casefold() or "one unnamed array": field for field in fields}
            for fields in (ours, theirs)
        )
        if first.keys() != second.keys():
            raise InputError(f"their {role} differ: {difference(list(first), list(second))}.")
        theirs = [second[name] for name in first]
    for one, other in zip(ours, theirs, strict=True):
        name = one.name or role
        if one.shape != other.shape and max(prod(one.shape), prod(other.shape)) > 1:
            raise InputError(f"their {name} have shapes {one.shape} and {other.shape}.")
        if one.shrunk_from != other.shrunk_from:
            raise InputError(f"their {name} are images of different sizes.")
        # Bytes run to 255 and real numbers mostly to 1, so half of the images would be black.
        pictured = one.image or other.image or prod(one.shape) > MAX_AS_NUMBERS
        if pictured and (one.values.dtype == np.uint8) != (other.values.dtype == np.uint8):
            raise InputError(
                f"their {name} are images of {one.values.dtype} and of {other.values.dtype}."
            )
        if one.labels and other.labels and one.labels != other.labels:
            raise InputError(
                f"their {name} name other dimensions: {abridged(one.labels)} against "
                f"{abridged(other.labels)}."
            )
        if bool(one.words) != bool(other.words):
            raise InputError(f"{name} holds words in one, and numbers in the other.")
        if {one.discrete, other.discrete} == {True, False}:
            raise InputError(f"one declares {name} discrete, and the other continuous.")
    return tuple(theirs)


def difference(first: Sequence[str], second: Sequence[str]) -> str:
    only = {
        "first": [name for name in first if name not in second],
        "second": [name for name in second if name not in first],
    }
    return "; ".join(f"only the {at} has {abridged(names)}" for at, names in only.items() if names)


def _require_alike(first: Log, other: Log) -> None:
    if first.engine and other.engine and first.engine != other.engine:
        raise InputError(
            f"one has {first.engine.describe()}, and the other {other.engine.describe()}."
        )
    if (first.rewards is None) != (other.rewards is None):
        raise InputError("only one of them has rewards.")
    widths = [0 if log.masks is None else log.masks.shape[1] for log in (first, other)]
    if widths[0] != widths[1]:
        raise InputError(f"their legal-action masks have {widths[0]} and {widths[1]} flags.")
    if first.mask_names != other.mask_names:
        raise InputError(
            f"their masks are for {abridged(first.mask_names)} and {abridged(other.mask_names)}."
        )
