"""The user's names for the columns of arrays."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from unbraid.data.fields import Field
from unbraid.data.log import Log
from unbraid.errors import InputError, abridged


def with_column_names(log: Log, names: Mapping[str, Sequence[str]], inherited: bool = False) -> Log:
    """`inherited` names are a run's, and new logs may lay their columns out otherwise."""
    for array, labels in names.items():
        try:
            log = _named(log, array.strip(), tuple(each.strip() for each in labels))
        except InputError:
            if not inherited:
                raise
    return log


def _named(log: Log, array: str, labels: tuple[str, ...]) -> Log:
    fields = {each.name or "observations": each for each in log.observations if not each.image}
    fields |= {_action_name(log, each): each for each in log.actions}
    keys = {_key(name): field for name, field in fields.items()}
    if (field := keys.get(_key(array))) is None:
        raise InputError(
            f"--names is for {array!r}, but there is no such array. There are: "
            f"{abridged(list(fields), most=40)}."
        )
    if len(labels) != prod(field.shape) or not all(labels):
        raise InputError(
            f"--names has {sum(map(bool, labels))} names for {array}, which has "
            f"{prod(field.shape)} columns. Give one for each, in order."
        )
    seen, done = (
        tuple(replace(each, labels=labels) if each is field else each for each in own)
        for own in (log.observations, log.actions)
    )
    role, own = ("action", done) if field in log.actions else ("observation", seen)
    taken = (name for each in own if not each.image for name in each.column_names(role))
    counts = Counter(map(str.casefold, taken))
    if twice := [name for name in labels if counts[name.casefold()] > 1]:
        raise InputError(f"--names would name two {role}s {twice[0]!r}. Give each its own name.")
    return replace(log, observations=seen, actions=done)


def _action_name(log: Log, field: Field) -> str:
    return f"action.{field.name}" if log.nested_actions else field.name or "actions"


def _key(name: str) -> str:
    plurals = {"obs": "observations", "observation": "observations", "action": "actions"}
    return plurals.get(name.casefold(), name.casefold())
