"""The built-in datasets, with their true labels."""

import csv
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unbraid.envs import arena
from unbraid.envs.arena import record_people
from unbraid.envs.grid import record_grid, record_grid_switching
from unbraid.envs.invaders import record_invaders
from unbraid.envs.navigation import record_navigation
from unbraid.envs.one_state import record_one_state


@dataclass(frozen=True)
class Dataset:
    record: Callable[[int, int], dict[str, np.ndarray]]  # Takes an episode count and a seed.
    episodes: int
    columns: tuple[str, ...] = ()  # The names of the observation columns in a CSV.


DATASETS = {
    "grid": Dataset(record_grid, 2000),
    "grid-switching": Dataset(record_grid_switching, 2000),
    "people": Dataset(record_people, 1200, arena.COLUMNS),
    # These two have about a million steps each, as in the lower-bound paper.
    "navigation": Dataset(record_navigation, 1500),
    "one-state": Dataset(record_one_state, 10_000),
    "atari": Dataset(record_invaders, 90),
}


def encode_dataset(arrays: Mapping[str, np.ndarray]) -> bytes:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    return content.getvalue()


def encode_table(arrays: Mapping[str, np.ndarray], names: tuple[str, ...]) -> bytes:
    """Returns a CSV file with one row per step. `names` are the observation columns."""
    lasts = arrays["terminals"] | arrays["timeouts"]
    episodes = lasts.cumsum() - lasts
    columns = {
        "episode": episodes,
        **{
            name.removeprefix("episode_"): values[episodes]
            for name, values in arrays.items()
            if name.startswith("episode_")
        },
        **dict(zip(names, arrays["observations"].T, strict=True)),
        "action": arrays["actions"],
        "reward": arrays["rewards"],
        "terminated": arrays["terminals"].astype(int),
        "truncated": arrays["timeouts"].astype(int),
    }
    text = io.StringIO()
    rows = zip(*(values.astype(str) for values in columns.values()), strict=True)
    csv.writer(text).writerows([columns, *rows])
    return text.getvalue().encode()
