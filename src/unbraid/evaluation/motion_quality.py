"""How well episodes were performed, as far as that shows without rewards."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from unbraid.data.indexing import spread_rows, sums
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.consistency import greedy_actions
from unbraid.policy.policy import Policy

MAX_STEPS = 256  # Of an episode.
BLOCK_EPISODES = 256
STILL = 0.1  # Of the usual change in a step.
MEASURES = {"duration": 1, "jerk": 1, "idle": 1, "consistency": -1}  # 1 where less is better.


def motion_quality(
    data: Trajectories, episodes: np.ndarray, labels: np.ndarray, clones: Sequence[Policy]
) -> np.ndarray:
    """[episode, measure], for `episodes` of the styles `labels`. NaN where one is too short."""
    size = max(min(BLOCK_EPISODES, data.chunk_rows // (4 * MAX_STEPS)), 1)
    blocks = np.split(np.arange(len(episodes)), range(size, len(episodes), size))
    found = [_steps(data, episodes[each], labels[each], clones) for each in blocks]
    counts, jerks, moves, fits = map(np.concatenate, zip(*found, strict=True))
    usual = np.nanmean(moves) if np.isfinite(moves).any() else 0
    idle = np.where(np.isnan(moves), np.nan, moves <= STILL * usual)
    return np.column_stack(
        [data.lengths[episodes], *(_means(v, counts) for v in (jerks, idle, fits))]
    )


def ranks_of(craft: np.ndarray) -> np.ndarray:
    """From 1, the best, by the mean of the places in each measure. What is unknown comes last."""
    costs = np.nan_to_num(craft * list(MEASURES.values()), nan=np.inf)
    return rankdata(rankdata(costs, axis=0).mean(1), "min")


def _steps(
    data: Trajectories, episodes: np.ndarray, labels: np.ndarray, clones: Sequence[Policy]
) -> tuple[np.ndarray, ...]:
    space, (rows, counts) = data.action_space, spread_rows(data, episodes, MAX_STEPS)
    ages, ranges = rows - np.repeat(data.starts[episodes], counts), list(space.continuous)
    before = [rows - np.minimum(ages, back) for back in range(3)]
    now, last, earlier = map(data.encoded_actions, before)
    is_amount = np.isin(range(len(space.columns)), ranges)
    jerks = np.where(is_amount, np.abs(now - 2 * last + earlier), now != last).mean(1)
    moves = np.linalg.norm(np.subtract(*map(data.states, before[:2])), axis=1)
    foreseen, styles = np.empty_like(now), np.repeat(labels, counts)
    for style in np.unique(labels):
        foreseen[styles == style] = greedy_actions(clones[style], data, rows[styles == style])
    # An amount has a variance of 1 in the whole log.
    fits = np.where(is_amount, 1 - (now - foreseen) ** 2, now == foreseen).mean(1)
    known = [data.action_known[each] for each in before]
    return (
        counts,
        np.where((ages >= 2) & np.all(known, 0), jerks, np.nan),
        np.where(ages >= 1, moves, np.nan),
        np.where(known[0], fits, np.nan),
    )


def _means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    known = sums(np.isfinite(values).astype(float), counts)
    return sums(np.nan_to_num(values), counts) / np.where(known > 0, known, np.nan)
