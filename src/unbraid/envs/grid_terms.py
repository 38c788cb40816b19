"""The grid game's vocabulary for the report."""

import numpy as np

from unbraid.envs.grid import (
    DIRECTIONS,
    HIT_REWARD,
    MOVES,
    SHOTS,
    SIZE,
    STAR_CELLS,
    STAR_REWARD,
    STAY,
    cells_of,
)
from unbraid.envs.vocabulary import Columns, Vocabulary


def _state_features(observations: np.ndarray) -> Columns:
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


def _action_features(observations: np.ndarray, actions: np.ndarray) -> Columns:
    player, opponent, star = cells_of(observations).transpose(1, 0, 2)
    heading = np.array([(0, 0), *DIRECTIONS, *DIRECTIONS])[actions]
    moves, shoots = np.isin(actions, MOVES), np.isin(actions, SHOTS)
    reached, offset = (player + heading * moves[:, None]).clip(0, SIZE - 1), opponent - player
    aimed = (offset == heading * np.abs(offset).sum(1, keepdims=True)).all(1)
    return {
        "shoots at the opponent": shoots & aimed,
        "shoots wide": shoots & ~aimed,
        "lines up with the opponent": np.abs(opponent - reached).min(1) < np.abs(offset).min(1),
        "walks towards the star": np.abs(star - reached).sum(1) < np.abs(star - player).sum(1),
        "stands still": actions == STAY,
    }


GRID_VOCABULARY = Vocabulary(
    action_kind="discrete",
    state_features=_state_features,
    action_features=_action_features,
    reward_events={HIT_REWARD: "hits the opponent", STAR_REWARD: "collects a star"},
    position=("its x", "its y"),
    landmarks=STAR_CELLS,
)
