"""Deciding, column by column, whether actions are ids or amounts."""

from dataclasses import dataclass

import numpy as np

from unbraid.data.actions import ActionSpace, Continuous, Discrete, Entry
from unbraid.data.angle_detection import AngleDetector
from unbraid.data.angles import Angle, continuous_values
from unbraid.data.fields import distinct, is_whole, stack_columns
from unbraid.data.log import Log
from unbraid.data.options import ACTION_ROLES, ReadOptions
from unbraid.data.stores.array_store import blocks_of, current_store
from unbraid.errors import InputError, abridged

# Whole numbers that take more values than this are more likely a rounded amount than ids.
MAX_GUESSED_IDS = 64
MAX_IDS = 4096
MAX_COLUMNS = 1024


@dataclass(frozen=True, eq=False)
class _Column:
    name: str
    values: np.ndarray
    words: tuple[str, ...]
    offered: tuple[int | str, ...]
    told: bool | None  # Whether it is discrete, by the user's word or the file's.
    distinct: np.ndarray | None  # None where it has fractions.


def infer_action_space(log: Log, options: ReadOptions) -> tuple[ActionSpace, np.ndarray, list[str]]:
    """The space, the actions in their inner form, and a note for each guess."""
    columns = _columns(log, options)
    discrete, notes = _decided(columns)
    one_hot = (
        all(discrete) and options.action_kind != "multi-discrete" and _is_one_hot(columns, log)
    )
    if one_hot:
        flags = stack_columns([field.table for field in log.actions])
        ids = current_store().from_blocks(log.steps, lambda block: flags[block].argmax(1))
        offered = tuple(range(len(columns)))
        columns, discrete = [_Column("action", ids, (), offered, True, distinct(ids))], [True]
        notes = [
            "Every action is a single 1 among 0s, so it is taken as one choice, and answered in "
            "that form. For independent buttons, pass --action-kind multi-discrete."
        ]
    shape = log.actions[0].shape if len(log.actions) == 1 else (len(columns),)
    if len(columns) == 1:
        # As Gymnasium has them: a lone id is a scalar, a lone real number a vector.
        shape = (len(offered),) if one_hot else () if discrete[0] else (1,)
    angles = _angles(columns, discrete, log) if options.angles else ()
    for angle in angles:
        columns[angle.column], *cosine = _continuous_columns(angle, columns[angle.column].values)
        columns, discrete = columns + cosine, discrete + [False] * len(cosine)
    encoded = current_store().empty((log.steps, len(columns)), np.float32)
    described: list[Discrete | Continuous] = []
    for at, (column, is_discrete) in enumerate(zip(columns, discrete, strict=True)):
        if is_discrete:
            described.append(_choice(column, log))
            for block in blocks_of(encoded):
                encoded[block, at] = np.asarray(column.distinct).searchsorted(column.values[block])
        elif column.strings:
            raise InputError(f"{column.name} cannot be continuous: it holds words.")
        else:
            described.append(amount := Continuous.of(column.name, column.values))
            for block in blocks_of(encoded):
                encoded[block, at] = amount.scaled(column.values[block])
    entries = tuple(Entry(field.path, field.shape) for field in log.actions if log.nested_actions)
    space = ActionSpace(shape, tuple(described), entries, one_hot, log.masks is not None, angles)
    if options.action_kind == "hybrid" != space.kind:
        raise InputError(
            "it is not clear which of these hybrid actions are discrete. Say so for each, with "
            "--column NAME=discrete-action or NAME=continuous-action. They are: "
            f"{abridged([column.name for column in space.recorded.columns])}."
        )
    return space, encoded, notes


def _columns(log: Log, options: ReadOptions) -> list[_Column]:
    if (count := sum(field.table.shape[1] for field in log.actions)) > MAX_COLUMNS:
        raise InputError(f"an action has {count} values, and the limit is {MAX_COLUMNS}.")
    for_all = {"continuous": False, "discrete": True, "multi-discrete": True}
    columns = []
    for field in log.actions:
        for at, name in enumerate(field.column_names("action")):
            values = field.table[:, at]
            named = ACTION_ROLES.get(options.role_of(name) or "")
            declared = (
                None if options.action_kind == "hybrid" and not field.strings else field.discrete
            )
            told = for_all.get(options.action_kind or "", declared) if named is None else named
            offered = tuple(field.ids[at][: MAX_IDS + 1]) if field.ids else ()
            found = distinct(values) if is_whole(values) else None
            columns.append(_Column(name, values, field.strings, offered, told, found))
    return columns


def _decided(columns: list[_Column]) -> tuple[list[bool], list[str]]:
    def few(column: _Column) -> bool:
        return column.distinct is not None and len(column.distinct) <= MAX_GUESSED_IDS

    discrete = [few(each) if each.told is None else each.told for each in columns]
    open_questions = {
        at: len(each.distinct)
        for at, each in enumerate(columns)
        if each.told is None and each.distinct is not None
    }
    if not all(discrete):
        # An axis that was never moved is no button.
        for at in [at for at, count in open_questions.items() if count == 1]:
            discrete[at] = False
            del open_questions[at]
    notes = []
    for guess, kind, other in ((True, "discrete", "continuous"), (False, "continuous", "discrete")):
        if guessed := [at for at in open_questions if discrete[at] == guess]:
            one_by_one = f", or --column NAME={other}-action" if len(columns) > 1 else ""
            notes.append(
                f"Taken as {kind}: {abridged([columns[at].name for at in guessed])} (whole "
                f"numbers, with {abridged([open_questions[at] for at in guessed])} distinct "
                f"values). Override with --action-kind {other}{one_by_one}."
            )
    return discrete, notes


def _angles(columns: list[_Column], discrete: list[bool], log: Log) -> tuple[Angle, ...]:
    continuous = [at for at, each in enumerate(columns) if not (discrete[at] or each.strings)]
    if not continuous:
        return ()
    detector = AngleDetector(log)
    found = (detector.in_action(columns[at].name, at, columns[at].values) for at in continuous)
    return tuple(filter(None, found))


def _continuous_columns(angle: Angle, values: np.ndarray) -> list[_Column]:
    """From float32, as for an action that is given later, so that both meet the same bounds."""
    table = current_store().from_blocks(
        len(values),
        lambda block: np.column_stack(continuous_values(angle, values[block].astype(np.float32))),
    )
    prefixes = ["sine of ", "cosine of "] if angle.centre is None else [""]
    return [
        _Column(prefix + angle.name, column, (), (), False, None)
        for prefix, column in zip(prefixes, table.T, strict=True)
    ]


def _is_one_hot(columns: list[_Column], log: Log) -> bool:
    declared = log.nested_actions or log.never_one_hot
    if len(columns) < 2 or declared or any(column.strings for column in columns):
        return False
    binary = all(each.distinct is not None and set(each.distinct) <= {0, 1} for each in columns)
    return binary and all(
        np.all(sum(each.values[block].astype(np.int16) for each in columns) == 1)
        for block in blocks_of(columns[0].values)
    )


def _choice(column: _Column, log: Log) -> Discrete:
    if column.distinct is None:
        row = int((column.values != np.round(column.values)).argmax())
        raise InputError(
            f"discrete actions must be whole numbers, but {column.name} is {column.values[row]:g} "
            f"at {log.place_of(row)}. Pass --action-kind continuous or hybrid."
        )
    if len(column.distinct) > MAX_IDS:
        raise InputError(
            f"{column.name} takes {len(column.distinct)} distinct values, and the limit for ids "
            f"is {MAX_IDS}. Pass --action-kind continuous."
        )
    ids = [int(value) for value in column.distinct]
    values = tuple(column.strings[at] for at in ids) if column.strings else tuple(ids)
    offered = column.offered if set(values) <= set(column.offered) else ()
    return Discrete(column.name, values, offered)
