"""d3rlpy 2's `ReplayBuffer.dump`: arrays named for their episode. It declares no action kind."""

from itertools import count, takewhile
from typing import Any

from unbraid.data.log import Log
from unbraid.errors import InputError
from unbraid.io.readers.archives import Archive
from unbraid.io.readers.episodes import Episode, log_from_episodes

NAME = "d3rlpy 2"


def recognises(archive: Archive) -> bool:
    return "num_episodes" in archive and "actions" not in archive


def read(archive: Archive) -> Log:
    episodes = int(archive["num_episodes"])
    if episodes > 0 and f"actions_{episodes - 1}" not in archive:
        raise InputError(f"num_episodes is {episodes}, but there are fewer. Export it again.")
    if f"actions_{episodes}" in archive:
        raise InputError(f"num_episodes is {episodes}, but there are more. Export it again.")
    return log_from_episodes(
        Episode(
            id=str(at),
            observations=_observations(archive, f"observations_{at}"),
            actions=archive[f"actions_{at}"],
            rewards=archive[f"rewards_{at}"],
            terminated=bool(archive[f"terminated_{at}"]),
        )
        for at in range(episodes)
    )


def _observations(archive: Archive, name: str) -> Any:
    parts = takewhile(lambda at: f"{name}_{at}" in archive, count())
    return {at: archive[f"{name}_{at}"] for at in parts} or archive[name]
