"""For formats that keep each episode by itself."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unbraid.data.arrays import common_length, fields_of, flags_of, one_per_row
from unbraid.data.fields import as_text, leaves, numbers_of
from unbraid.data.log import Log
from unbraid.errors import InputError, abridged, naming
from unbraid.io.joining import join

# A short episode's Python objects outweigh its rows.
JOINED_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Episode:
    """Observations and actions are arrays or nested dicts of them."""

    id: str
    observations: Any
    actions: Any
    rewards: np.ndarray | None
    terminated: bool
    has_final: bool = False  # The observations have one more row: what followed the last action.
    masks: np.ndarray | None = None
    action_known: np.ndarray | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


def log_from_episodes(episodes: Iterable[Episode]) -> Log:
    groups: list[Log] = []
    logs, empty = [], []
    for episode in episodes:
        with naming(f"episode {episode.id}"):
            if all(np.shape(values)[:1] == (0,) for _, values in leaves(episode.actions)):
                empty.append(episode.id)
            else:
                logs.append(_log(episode))
        if len(logs) == JOINED_AT_ONCE:
            groups, logs = [*groups, _joined(logs)], []
    if not groups and not logs:
        raise InputError("it holds no episode with a step in it.")
    log = _joined([*groups, *logs])
    notes = (f"Left out, since they have no steps: episodes {abridged(empty)}.",) if empty else ()
    return replace(log, notes=notes)


def _joined(logs: list[Log]) -> Log:
    return join(logs, [f"episode {each.episode_ids[0]}" for each in logs], None)


def _log(episode: Episode) -> Log:
    seen = fields_of(episode.observations, "observations")
    done = fields_of(episode.actions, "actions")
    if episode.has_final:
        seen = tuple(
            replace(each, values=each.values[:-1], final=each.values[-1:]) for each in seen
        )
    rewards, masks = episode.rewards, episode.masks
    if rewards is not None:
        rewards = numbers_of("rewards", one_per_row("rewards", rewards))
    less_final = ", less the final one," if episode.has_final else ""
    steps = common_length(
        [
            *((each.name or "actions", len(each.values)) for each in done),
            *((f"{each.name or 'observations'}{less_final}", len(each.values)) for each in seen),
            *([] if rewards is None else [("rewards", len(rewards))]),
        ]
    )
    if masks is not None:
        if len(masks) not in (steps, steps + 1):
            raise InputError(f"there are {steps} actions, but {len(masks)} masks.")
        masks = flags_of("action_mask", masks[:steps].reshape(steps, -1))
    scalars = {name: each for name, each in episode.metadata.items() if np.isscalar(each)}
    return Log(
        observations=seen,
        actions=done,
        rewards=rewards,
        lengths=np.array([steps]),
        terminated=np.array([episode.terminated]),
        episode_ids=[episode.id],
        metadata={name: as_text([value]) for name, value in scalars.items()},
        masks=masks,
        action_known=None
        if episode.action_known is None
        else flags_of("acted", episode.action_known.reshape(steps)),
        nested_actions=bool(done[0].path),
    )
