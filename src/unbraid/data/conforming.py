"""Putting new logs into the spaces of a run, whatever was guessed about them by themselves."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from msgspec import structs

from unbraid.data.actions import ActionSpace, Choice, Range
from unbraid.data.fields import as_text, numbered
from unbraid.data.masks import mask_places
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged


class Column(NamedTuple):
    name: str
    values: np.ndarray  # Positions in `ids`, if there are any.
    ids: tuple[int | str, ...] = ()
    offered: tuple[int | str, ...] = ()

    def amounts(self) -> np.ndarray:
        if self.ids and isinstance(self.ids[0], str):
            raise InputError(f"{self.name} holds words, and the run's logs had numbers there.")
        return np.array(self.ids)[self.values] if self.ids else self.values

    def positions(self, known: Sequence[int | str], notes: list[str]) -> np.ndarray:
        """-1 for a value that is not known. Letter case counts only where it tells two apart."""
        ids, at = list(self.ids), self.values
        if not ids:
            # Amounts have been through float32, which leaves whole numbers nearly whole.
            distinct, at = np.unique(self.values.round(2), return_inverse=True)
            ids = distinct.tolist()
        places = {str(each).casefold(): place for place, each in enumerate(known)}
        places |= {str(each): place for place, each in enumerate(known)}
        texts = as_text(ids)
        found = np.array([places.get(text, places.get(text.casefold(), -1)) for text in texts])
        if strange := [texts[each] for each in np.unique(at[found[at] < 0])]:
            notes.append(f"The run's logs never had these in {self.name}: {abridged(strange)}.")
        return found[at]


def conformed(
    data: Trajectories,
    observations: ObservationSpace,
    actions: ActionSpace,
    normaliser: Normaliser,
    action_names: Sequence[str] = (),
) -> tuple[Trajectories, np.ndarray]:
    """And the steps with a category or action that the spaces lack, which count as unrecorded."""
    notes: list[str] = []
    rows, strange = _observations(data, observations, notes)
    encoded, legal = _actions(data, actions, action_names, notes)
    strange |= (encoded[:, list(actions.choices)] < 0).any(1) & data.acted
    spaces, decisions = (observations, actions), (rows, encoded, legal)
    result = data.recast(spaces, normaliser, decisions, data.acted & ~strange)
    result.notes = [*data.notes, *notes]
    return result, strange


def _observations(
    data: Trajectories, space: ObservationSpace, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    own, given = data.observation_space, []
    for part, block in zip(own.all_parts, own.split(data.step_observations()), strict=True):
        values = block.reshape(data.steps, prod(part.shape), -1)
        for at, name in enumerate(part.column_names()):
            if part.categories:
                given.append(Column(name, values[:, at].argmax(1), part.categories))
            elif part.offsets:
                given.append(Column(name, values[:, at, 0].astype(float) + part.offsets[at]))
            else:
                given.append(Column(name, values[:, at, 0]))
    names = [name for part in space.all_parts for name in part.column_names()]
    columns = iter(_matched(names, given, "observation", notes))
    blocks, strange = [], np.zeros(data.steps, bool)
    for part in space.all_parts:
        for at in range(prod(part.shape)):
            if part.categories:
                positions = next(columns).positions(part.categories, notes)
                blocks.append(positions[:, None] == np.arange(len(part.categories)))
                strange |= positions < 0
            else:
                offset = np.float64(part.offsets[at]) if part.offsets else 0
                blocks.append(next(columns).amounts()[:, None] - offset)
    return np.hstack(blocks, dtype=np.float32, casting="unsafe"), strange


def _actions(
    data: Trajectories, space: ActionSpace, flag_names: Sequence[str], notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    own, recorded = data.action_space, data.encoded_actions()
    given = [
        Column(each.name, each.unscaled(values))
        if isinstance(each, Range)
        else Column(each.name, values.astype(int), each.values, each.offered)
        for each, values in zip(own.columns, recorded.T, strict=True)
    ]
    masks = data.masks
    if own.one_hot and len(space.columns) > 1:
        # Buttons that happened never to be pressed together.
        flags = own.decode(recorded).T
        given = [Column(*pair, ids=(0, 1)) for pair in zip(data.action_names, flags, strict=True)]
    elif own.one_hot and space.one_hot and flag_names:
        numbers = [Column(name, np.array(at)) for at, name in enumerate(data.action_names)]
        order = [int(each.values) for each in _matched(list(flag_names), numbers, "action", notes)]
        ids = tuple(order.index(int(at)) if at in order else -1 for at in given[0].ids)
        given = [given[0]._replace(ids=ids, offered=tuple(range(len(order))))]
        masks = masks[:, order] if masks is not None and masks.shape[1] == len(numbers) else masks
    columns = _matched([each.name for each in space.columns], given, "action", notes)
    encoded = np.empty((data.steps, len(columns)), np.float32)
    laid_out = list(space.columns)
    for at, (wanted, column) in enumerate(zip(space.columns, columns, strict=True)):
        if isinstance(wanted, Choice):
            encoded[:, at] = column.positions(wanted.values, notes)
            if set(wanted.values) <= set(column.offered):
                laid_out[at] = structs.replace(wanted, offered=column.offered)
        else:
            encoded[:, at] = wanted.scaled(column.amounts())
    if not space.masked:
        return encoded, np.zeros((data.steps, 0), bool)
    if masks is None:
        raise InputError("the run's logs said which actions were legal, and these do not.")
    places = mask_places(structs.replace(space, columns=tuple(laid_out)), masks.shape[1])
    return encoded, masks[:, places]


def _key(name: str) -> str:
    """`select` has to escape the slashes in a name."""
    return unquote(name).casefold()


def _matched(wanted: list[str], given: list[Column], role: str, notes: list[str]) -> list[Column]:
    """By name; or in order, where either side is one array whose columns have no names."""
    names = [column.name for column in given]
    if names == wanted:
        return given
    unnamed = numbered(role, len(wanted)) == wanted or numbered(role, len(names)) == names
    by_name = {_key(column.name): column for column in given}
    missing = [name for name in wanted if _key(name) not in by_name]
    if unnamed and len(names) != len(wanted):
        raise InputError(
            f"an {role} has {len(names)} values, and in the run's logs it had {len(wanted)}."
        )
    if not missing:
        columns = [by_name.pop(_key(name)) for name in wanted]
        if extra := [column.name for column in by_name.values()]:
            notes.append(f"Not used, since the run's logs lacked them: {abridged(extra)}.")
        return columns
    if not unnamed:
        raise InputError(
            f"the run's logs had the {role}s {abridged(missing)}, and these have only "
            f"{abridged(names)}. Name the columns as they were named there."
        )
    notes.append(f"Taken in order as the run's {abridged(wanted)}: {abridged(names)}.")
    return given
