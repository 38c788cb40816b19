"""The grid game's observations and actions in words, for the report."""

import numpy as np

from unbraid.envs.grid import (
    DIRECTIONS,
    HIT_REWARD,
    MOVES,
    SHOTS,
    SIZE,
    STAR_REWARD,
    STAY,
    cells_of,
)

REWARDS = {HIT_REWARD: "hits the opponent", STAR_REWARD: "collects a star"}
_WAYS = np.array([(0, 0), *DIRECTIONS, *DIRECTIONS])


def situations(observations: np.ndarray) -> dict[str, np.ndarray]:
    player, opponent, star = cells_of(observations).transpose(1, 0, 2)
    in_line = (player == opponent).any(1)
    return {
        "its x": player[:, 0],
        "its y": player[:, 1],
        "the distance to the opponent": np.abs(opponent - player).sum(1),
        "the distance to the star": np.abs(star - player).sum(1),
        "it is in line with the opponent": in_line,
        "it has a clear shot": in_line & (observations[:, -2] == 0),
    }


def deeds(observations: np.ndarray, actions: np.ndarray) -> dict[str, np.ndarray]:
    player, opponent, star = cells_of(observations).transpose(1, 0, 2)
    way, moves, shoots = _WAYS[actions], np.isin(actions, MOVES), np.isin(actions, SHOTS)
    reached, offset = (player + way * moves[:, None]).clip(0, SIZE - 1), opponent - player
    aimed = (offset == way * np.abs(offset).sum(1, keepdims=True)).all(1)
    return {
        "shoots at the opponent": shoots & aimed,
        "shoots wide": shoots & ~aimed,
        "lines up with the opponent": np.abs(opponent - reached).min(1) < np.abs(offset).min(1),
        "walks towards the star": np.abs(star - reached).sum(1) < np.abs(star - player).sum(1),
        "stands still": actions == STAY,
    }
