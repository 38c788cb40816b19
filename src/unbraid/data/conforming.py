"""Putting new logs into the spaces of a run, whatever was guessed about them by themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec import structs

from unbraid.data.actions import ActionSpace, Continuous, Discrete
from unbraid.data.angles import angle_notes
from unbraid.data.fields import as_text, matching_key, numbered
from unbraid.data.image_encoder import encode_images
from unbraid.data.images import ImageSpec, unused_image_notes
from unbraid.data.masks import mask_indices
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.stores.array_store import blocks_of
from unbraid.data.stores.lazy import HistoryStack
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged

# The two usual ways to write black and white.
USUAL_RANGES = {(0, 1), (0, 255)}


@dataclass
class Findings:
    """Gathered over the blocks of rows, and told once."""

    notes: dict[str, None] = field(default_factory=dict)
    strange: dict[str, dict[str, None]] = field(default_factory=dict)  # Values, by column.

    def told(self) -> list[str]:
        return [
            *self.notes,
            *(
                f"The run's logs never had these in {name}: {abridged(list(values))}."
                for name, values in self.strange.items()
            ),
        ]


class Column(NamedTuple):
    name: str
    values: np.ndarray  # Positions in `ids`, if there are any.
    ids: tuple[int | str, ...] = ()
    offered: tuple[int | str, ...] = ()

    def amounts(self) -> np.ndarray:
        if self.ids and isinstance(self.ids[0], str):
            raise InputError(f"{self.name} holds words, and the run's logs had numbers there.")
        return np.array(self.ids)[self.values] if self.ids else self.values

    def positions(self, known: Sequence[int | str], findings: Findings) -> np.ndarray:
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
            findings.strange.setdefault(self.name, {}).update(dict.fromkeys(strange))
        return found[at]


def conform_to_run(
    data: Trajectories,
    observations: ObservationSpace,
    actions: ActionSpace,
    normaliser: Normaliser,
    action_names: Sequence[str] = (),
) -> tuple[Trajectories, np.ndarray]:
    """And the steps with a category or action that the spaces lack, which count as unrecorded."""
    findings, own = Findings(), data.observation_space
    framed, notes = reframed(data, observations)
    strange = np.zeros(data.steps, bool)
    if own.number_parts == observations.number_parts:
        rows = data.arrays.numbers.latest[:]
    else:
        rows = data.store.empty((data.steps, observations.numbers), np.float32)
        for block in _blocks(data, own.numbers + observations.numbers):
            rows[block], strange[block] = _observations(data, block, observations, findings)
    # One-hot columns in another order make the same space.
    if data.action_space == actions and not actions.one_hot:
        encoded, legal = data.encoded_actions(), data.legal_actions()
    else:
        flags = sum(actions.output_sizes[2:]) * actions.masked
        encoded = data.store.empty((data.steps, len(actions.columns)), np.float32)
        legal = data.store.empty((data.steps, flags), bool)
        for block in _blocks(data, len(data.action_names) + flags):
            done, legal[block] = _actions(data, block, actions.recorded, action_names, findings)
            encoded[block] = actions.from_recorded(done)
            unknown = (encoded[block][:, list(actions.discrete)] < 0).any(1)
            strange[block] |= unknown & data.action_known[block]
    arrays = framed.arrays._replace(
        numbers=HistoryStack(rows, data.starts, observations.history),
        frames=replace(framed.arrays.frames, history=observations.history),
        actions=HistoryStack(encoded, data.starts),
        legal=HistoryStack(legal, data.starts),
    )
    result = framed.replace(
        observation_space=observations,
        action_space=actions,
        action_known=data.action_known & ~strange,
        arrays=arrays,
        final_observations=None,
        normaliser=None,
    )
    result = encode_images(result, normaliser).replace(normaliser=normaliser)
    overruled = angle_notes(own.angles + data.action_space.angles)
    kept = [note for note in data.notes if note not in overruled]
    result.notes = [*kept, *notes, *findings.told()]
    return result, strange


def _blocks(data: Trajectories, width: int) -> Iterator[slice]:
    return blocks_of(np.broadcast_to(0.0, (data.steps, width)))


def _observations(
    data: Trajectories, rows: slice, space: ObservationSpace, findings: Findings
) -> tuple[np.ndarray, np.ndarray]:
    own, given, numbers = data.observation_space, [], data.arrays.numbers.latest[rows]
    for part, block in zip(own.number_parts, own.split(numbers), strict=True):
        values = block.reshape(len(numbers), prod(part.shape), -1)
        for at, name in enumerate(part.column_names()):
            if part.categories:
                given.append(Column(name, values[:, at].argmax(1), part.categories))
            elif part.offsets:
                given.append(Column(name, values[:, at, 0].astype(float) + part.offsets[at]))
            else:
                given.append(Column(name, values[:, at, 0]))
    names = [name for part in space.number_parts for name in part.column_names()]
    columns = iter(_matched(names, given, "observation", findings))
    blocks, strange = [numbers[:, :0]], np.zeros(len(numbers), bool)
    for part in space.number_parts:
        for at in range(prod(part.shape)):
            if part.categories:
                positions = next(columns).positions(part.categories, findings)
                blocks.append(positions[:, None] == np.arange(len(part.categories)))
                strange |= positions < 0
            else:
                offset = np.float64(part.offsets[at]) if part.offsets else 0
                blocks.append(next(columns).amounts()[:, None] - offset)
    return np.hstack(blocks, dtype=np.float32, casting="unsafe"), strange


def _actions(
    data: Trajectories,
    rows: slice,
    space: ActionSpace,
    flag_names: Sequence[str],
    findings: Findings,
) -> tuple[np.ndarray, np.ndarray]:
    own = data.action_space.recorded
    recorded = data.action_space.to_recorded(data.encoded_actions(rows))
    given = [
        Column(each.name, each.unscaled(values))
        if isinstance(each, Continuous)
        else Column(each.name, values.astype(int), each.values, each.offered)
        for each, values in zip(own.columns, recorded.T, strict=True)
    ]
    masks = None if data.masks is None else data.masks[rows]
    if own.one_hot and len(space.columns) > 1:
        # Buttons that happened never to be pressed together.
        flags = own.decode(recorded).T
        given = [Column(*pair, ids=(0, 1)) for pair in zip(data.action_names, flags, strict=True)]
    elif own.one_hot and space.one_hot and flag_names:
        numbers = [Column(name, np.array(at)) for at, name in enumerate(data.action_names)]
        flagged = _matched(list(flag_names), numbers, "action", findings)
        order = [int(each.values) for each in flagged]
        ids = tuple(order.index(int(at)) if at in order else -1 for at in given[0].ids)
        given = [given[0]._replace(ids=ids, offered=tuple(range(len(order))))]
        masks = masks[:, order] if masks is not None and masks.shape[1] == len(numbers) else masks
    columns = _matched([each.name for each in space.columns], given, "action", findings)
    encoded = np.empty((len(recorded), len(columns)), np.float32)
    laid_out = list(space.columns)
    for at, (wanted, column) in enumerate(zip(space.columns, columns, strict=True)):
        if isinstance(wanted, Discrete):
            encoded[:, at] = column.positions(wanted.values, findings)
            if set(wanted.values) <= set(column.offered):
                laid_out[at] = structs.replace(wanted, offered=column.offered)
        else:
            encoded[:, at] = wanted.scaled(column.amounts())
    if not space.masked:
        return encoded, np.zeros((len(recorded), 0), bool)
    if masks is None:
        raise InputError("the run's logs said which actions were legal, and these do not.")
    places = mask_indices(structs.replace(space, columns=tuple(laid_out)), masks.shape[1])
    return encoded, masks[:, places]


def _matched(wanted: list[str], given: list[Column], role: str, findings: Findings) -> list[Column]:
    """By name; or in order, where either side is one array whose columns have no names."""
    names = [column.name for column in given]
    if names == wanted:
        return given
    unnamed = numbered(role, len(wanted)) == wanted or numbered(role, len(names)) == names
    by_name = {matching_key(column.name): column for column in given}
    missing = [name for name in wanted if matching_key(name) not in by_name]
    if unnamed and wanted and len(names) != len(wanted):
        raise InputError(
            f"an {role} has {len(names)} values, and in the run's logs it had {len(wanted)}."
        )
    if not missing:
        columns = [by_name.pop(matching_key(name)) for name in wanted]
        if extra := [column.name for column in by_name.values()]:
            findings.notes[f"Not used, since the run's logs lacked them: {abridged(extra)}."] = None
        return columns
    if not unnamed:
        raise InputError(
            f"the run's logs had the {role}s {abridged(missing)}, and these have only "
            f"{abridged(names)}. Name the columns as they were named there."
        )
    findings.notes[f"Taken in order as the run's {abridged(wanted)}: {abridged(names)}."] = None
    return given


def reframed(data: Trajectories, space: ObservationSpace) -> tuple[Trajectories, list[str]]:
    """With notes on what was done."""
    own, wanted = _pictures(data.observation_space), _pictures(space)
    if not own and not wanted:
        return data, []
    names = _match_images(own, wanted) if wanted else []
    notes = [] if wanted else list(unused_image_notes(own, "since the run was fitted without them"))
    stops = dict(zip(own, np.cumsum([prod(each.frame) for each in own.values()]), strict=True))
    cameras = []
    for name, picture in zip(names, wanted.values(), strict=True):
        # `select` writes a video's images shrunk.
        if own[name].layout not in (picture.layout, picture.frame):
            raise InputError(
                f"{name} is an image of shape {own[name].shape}, and in the run's logs it had "
                f"{picture.shape}."
            )
        columns = slice(stops[name] - prod(picture.frame), stops[name])
        cameras.append((columns, _levels(name, own[name], picture, notes)))
    if names == list(own) and all(levels is None for _, levels in cameras):
        return data, notes
    frames = data.store.empty((data.steps, space.width - space.numbers), np.uint8)
    for block in blocks_of(frames) if cameras else ():
        given = data.arrays.frames.latest[block]
        parts = [given[:, at] if levels is None else levels[given[:, at]] for at, levels in cameras]
        frames[block] = np.hstack(parts)
    arrays = data.arrays._replace(frames=HistoryStack(frames, data.starts))
    return data.replace(arrays=arrays), notes


def _pictures(space: ObservationSpace) -> dict[str, ImageSpec]:
    return {part.name: part.image for part in space.parts if part.image}


def _match_images(own: dict[str, ImageSpec], wanted: dict[str, ImageSpec]) -> list[str]:
    """The log's name for each of the run's images. A lone image needs no name to match."""
    if len(own) == len(wanted) == 1:
        return list(own)
    by_key = {matching_key(name): name for name in own}
    if by_key.keys() != set(map(matching_key, wanted)):
        raise InputError(
            f"the run's logs had the images {abridged(list(wanted))}, and these have "
            f"{abridged(list(own)) or 'none'}. They need the same ones, under the same names."
        )
    return [by_key[matching_key(name)] for name in wanted]


def _levels(name: str, own: ImageSpec, wanted: ImageSpec, notes: list[str]) -> np.ndarray | None:
    """What each byte becomes. A log of real numbers was put into bytes by its own range."""
    ranges = {(own.low, own.high), (wanted.low, wanted.high)}
    if len(ranges) == 1:
        return None
    if ranges == USUAL_RANGES:
        notes.append(
            f"In {name}, {own.high:g} is taken as white, as {wanted.high:g} is in the run."
        )
        return None
    if wanted.gain > 2 * own.gain:
        notes.append(
            f"{name} was read from {own.low:.3g} to {own.high:.3g}, and the run's from "
            f"{wanted.low:.3g} to {wanted.high:.3g}, so it is seen in coarser steps, and clipped."
        )
    return wanted.in_bytes(np.linspace(own.low, own.high, 256))
