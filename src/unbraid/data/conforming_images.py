"""A new log's frames, as a run's policies take them: its cameras, in its order and its levels."""

from math import prod

import numpy as np

from unbraid.data.fields import matching_key
from unbraid.data.images import ImageSpec, left_out
from unbraid.data.observations import ObservationSpace
from unbraid.data.stores.array_store import blocks_of
from unbraid.data.stores.history import HistoryStack
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged

# The two usual ways to write black and white.
USUAL_RANGES = {(0, 1), (0, 255)}


def reframed(data: Trajectories, space: ObservationSpace) -> tuple[Trajectories, list[str]]:
    """With notes on what was done."""
    own, wanted = _pictures(data.observation_space), _pictures(space)
    if not own and not wanted:
        return data, []
    names = _matched(own, wanted) if wanted else []
    notes = [] if wanted else list(left_out(own, "since the run was fitted without them"))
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


def _matched(own: dict[str, ImageSpec], wanted: dict[str, ImageSpec]) -> list[str]:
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
