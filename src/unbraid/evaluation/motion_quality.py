"""Measures and ranks how well episodes were performed, without using rewards."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from unbraid.data.chunks import evenly_spaced_rows
from unbraid.data.indexing import ragged_sum
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.consistency import greedy_actions
from unbraid.policy.policy import Policy

MAX_EPISODE_STEPS = 256
BLOCK_EPISODES = 256
IDLE_FRACTION = 0.1  # A step is idle if the state changes by at most this fraction of the mean.
MEASURES = {"duration": 1, "jerk": 1, "idle": 1, "consistency": -1}  # 1 where less is better.


def motion_quality(
    data: Trajectories, episodes: np.ndarray, labels: np.ndarray, clones: Sequence[Policy]
) -> np.ndarray:
    """Returns [episode, measure], with NaN where an episode is too short for a measure."""
    size = max(min(BLOCK_EPISODES, data.chunk_rows // (4 * MAX_EPISODE_STEPS)), 1)
    blocks = np.split(np.arange(len(episodes)), range(size, len(episodes), size))
    measured = [_measure_steps(data, episodes[block], labels[block], clones) for block in blocks]
    counts, jerks, moves, fits = map(np.concatenate, zip(*measured, strict=True))
    mean_move = np.nanmean(moves) if np.isfinite(moves).any() else 0
    idle = np.where(np.isnan(moves), np.nan, moves <= IDLE_FRACTION * mean_move)
    means = (_nan_means(values, counts) for values in (jerks, idle, fits))
    return np.column_stack([data.lengths[episodes], *means])


def rank_by_quality(measures: np.ndarray) -> np.ndarray:
    """Ranks the rows from 1, the best, by their mean rank in the measures. NaN ranks last."""
    costs = np.nan_to_num(measures * list(MEASURES.values()), nan=np.inf)
    return rankdata(rankdata(costs, axis=0).mean(1), "min")


def _measure_steps(
    data: Trajectories, episodes: np.ndarray, labels: np.ndarray, clones: Sequence[Policy]
) -> tuple[np.ndarray, ...]:
    space, (rows, counts) = data.action_space, evenly_spaced_rows(data, episodes, MAX_EPISODE_STEPS)
    times = rows - np.repeat(data.starts[episodes], counts)
    lagged = [rows - np.minimum(times, lag) for lag in range(3)]
    now, last, earlier = map(data.encoded_actions, lagged)
    continuous = np.isin(range(len(space.columns)), list(space.continuous))
    jerks = np.where(continuous, np.abs(now - 2 * last + earlier), now != last).mean(1)
    moves = np.linalg.norm(np.subtract(*map(data.states, lagged[:2])), axis=1)
    greedy, styles = np.empty_like(now), np.repeat(labels, counts)
    for style in np.unique(labels):
        greedy[styles == style] = greedy_actions(clones[style], data, rows[styles == style])
    # A continuous column has a variance of 1 in the whole log.
    fits = np.where(continuous, 1 - (now - greedy) ** 2, now == greedy).mean(1)
    known = np.array([data.action_known[steps] for steps in lagged])
    jerks = np.where((times >= 2) & known.all(0), jerks, np.nan)
    return counts, jerks, np.where(times >= 1, moves, np.nan), np.where(known[0], fits, np.nan)


def _nan_means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    known = ragged_sum(np.isfinite(values).astype(float), counts)
    return ragged_sum(np.nan_to_num(values), counts) / np.where(known > 0, known, np.nan)
