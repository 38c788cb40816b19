"""Applying the options that mean the same in every format."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from unbraid.data.fields import Field, as_text
from unbraid.data.images import MAX_AS_NUMBERS, is_image, unused_image_notes
from unbraid.data.log import Log, require_usable
from unbraid.data.options import ACTION_ROLES, ReadOptions
from unbraid.data.stores.array_store import blocks_of, current_store
from unbraid.errors import InputError, abridged


def prepare_log(log: Log, options: ReadOptions) -> Log:
    """One source's log with its episodes marked, missing actions known, and values sound."""
    if not log.bounded:
        if options.episode_length is None:
            raise InputError(
                "nothing marks where episodes end. Add an episode column or end flags (in arrays: "
                "episode_id, terminals or timeouts), name one with --column NAME=episode, or cut "
                "the recording into pieces with --episode-length N."
            )
        log = limit_episode_length(log, options.episode_length)
        log = replace(log, episode_ids=as_text(np.arange(len(log.lengths))), bounded=True)
    if not log.roles:
        log = _with_roles(log, options)
    log = _with_images(log, options)
    if not log.observations:
        raise InputError(
            "nothing is left to observe. Log what the player saw, or name a column with "
            "--column NAME=observation."
        )
    log = _with_missing_actions(log, options.missing_action)
    require_usable(log)
    (first, *others) = log.observations
    lone = not others and first.table.shape[1] == 1 and first.values.dtype.kind in "iu"
    if lone and not first.discrete:
        note = (
            "The observation is one whole number, and is taken as an amount. If it numbers the "
            f"states, pass --column {first.name or 'observations'}=category."
        )
        return replace(log, notes=(*log.notes, note))
    return log


def limit_episode_length(log: Log, most: int) -> Log:
    """Episodes of at most `most` steps. Only the last piece of each can really end."""
    pieces = -(-log.lengths // most)
    if pieces.max() == 1:
        return log
    owners = np.repeat(np.arange(len(pieces)), pieces)
    numbers = np.arange(len(owners)) - np.repeat(pieces.cumsum() - pieces, pieces)
    lengths = np.minimum(log.lengths[owners] - numbers * most, most)
    last = numbers == pieces[owners] - 1

    def with_final(field: Field) -> Field:
        final = current_store().take(field.values, lengths.cumsum() - last)
        if field.final is not None:
            final[last] = field.final
        return replace(field, final=final)

    ids = [
        f"{log.episode_ids[owner]}/{number}" if pieces[owner] > 1 else log.episode_ids[owner]
        for owner, number in zip(owners, numbers, strict=True)
    ]
    return replace(
        log,
        observations=tuple(map(with_final, log.observations)),
        lengths=lengths,
        terminated=log.terminated[owners] & last,
        episode_ids=ids,
        metadata={name: [each[at] for at in owners] for name, each in log.metadata.items()},
        notes=(*log.notes, f"Cut into {len(lengths)} episodes of at most {most} steps."),
    )


def _with_roles(log: Log, options: ReadOptions) -> Log:
    """Outside tables the format fixes most roles. What is left is how each part is taken."""
    roles, observations, actions = {}, [], []
    for field in log.observations:
        name = field.name or "observations"
        role = options.role_of(name) or ("category" if field.discrete else "observation")
        roles[name] = _allowed(name, role, ("observation", "category", "image", "ignore"))
        if role != "ignore":
            observations.append(replace(field, discrete=role == "category" or bool(field.strings)))
    for field in log.actions:
        name = f"action.{field.name}" if field.path else "action"
        role = options.role_of(name) or "action"
        roles[name] = _allowed(name, role, tuple(ACTION_ROLES))
        actions.append(field if role == "action" else replace(field, discrete=ACTION_ROLES[role]))
    return replace(log, observations=tuple(observations), actions=tuple(actions), roles=roles)


def _with_images(log: Log, options: ReadOptions) -> Log:
    roles, observations, unused = dict(log.roles), [], []
    for field in log.observations:
        name = field.name or "observations"
        role = options.role_of(name)
        guessed = field.image or (not field.discrete and is_image(field.shape, field.values.dtype))
        if role == "image" and field.strings:
            raise InputError(f"{name} cannot be an image: it holds words.")
        if role == "image" or (guessed and role is None and options.images):
            field, roles[name] = replace(field, image=True, labels=()), "image"
        elif guessed and role is None and prod(field.shape) > MAX_AS_NUMBERS:
            roles[name] = "ignore"
            unused.append(name)
            continue
        elif field.image:
            roles[name] = _allowed(name, str(role), ("observation", "image", "ignore"))
            field = replace(field, image=False)
        observations.append(field)
    notes = (*log.notes, *unused_image_notes(unused))
    return replace(log, observations=tuple(observations), roles=roles, notes=notes)


def _allowed(name: str, role: str, roles: tuple[str, ...]) -> str:
    if role not in roles:
        raise InputError(f"in this format {name} cannot be {role}; only {', '.join(roles)}.")
    return role


def _with_missing_actions(log: Log, marker: str | None) -> Log:
    acted = np.ones(log.steps, bool) if log.action_known is None else log.action_known.copy()
    if marker is not None:
        for block in blocks_of(max((field.table for field in log.actions), key=np.size)):
            marked = np.hstack([_marked(field.at(block), marker) for field in log.actions])
            # -1 in one column of several is a stick pushed left. NaN never is.
            acted[block] &= ~(marked.any(1) if marker.casefold() == "nan" else marked.all(1))
    if acted.all():
        notes = (f"No action is {marker}, which --missing-action names.",) if marker else ()
        return replace(log, action_known=None, notes=log.notes + notes)
    if not acted.any():
        raise InputError("every action is missing, so there is nothing to learn.")
    # A recorded action stands in, so that no range, id or check ever meets the marker.
    first = acted.argmax()
    stand_ins = current_store().from_blocks(
        log.steps, lambda at: np.where(acted[at], np.arange(at.start, at.stop), first)
    )
    note = (
        f"{(~acted).sum()} rows have no action, the first being "
        f"{log.place_of(int(acted.argmin()))}. They serve as context, and are never cloned."
    )
    actions = tuple(field.at(stand_ins) for field in log.actions)
    return replace(log, actions=actions, action_known=acted, notes=(*log.notes, note))


def _marked(field: Field, marker: str) -> np.ndarray:
    if field.strings:
        return (np.array([word.casefold() for word in field.strings]) == marker.casefold())[
            field.table
        ]
    try:
        number = float(marker)
    except ValueError:
        return np.zeros(field.table.shape, bool)
    return np.isnan(field.table) if np.isnan(number) else field.table == number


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
            f"{abridged(list(fields), limit=40)}."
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
