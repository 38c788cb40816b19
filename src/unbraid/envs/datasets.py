"""The built-in datasets, with their true labels."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from unbraid.envs.grid_players import record_grid, record_grid_switching
from unbraid.envs.invaders import record_invaders
from unbraid.envs.navigation import record_navigation
from unbraid.envs.one_state import record_one_state


@dataclass(frozen=True)
class Dataset:
    record: Callable[[int, int], dict[str, np.ndarray]]  # From a number of episodes and a seed.
    episodes: int


DATASETS = {
    "grid": Dataset(record_grid, 2000),
    "grid-switching": Dataset(record_grid_switching, 2000),
    # About a million steps each, as in the paper.
    "navigation": Dataset(record_navigation, 1500),
    "one-state": Dataset(record_one_state, 10_000),
    "atari": Dataset(record_invaders, 90),
}


def encode_dataset(arrays: Mapping[str, np.ndarray]) -> bytes:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    return content.getvalue()
