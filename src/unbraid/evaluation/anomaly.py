"""Three signs that an episode is not a style's, and the limits that its own episodes set."""

import numpy as np
from scipy.special import softmax, stdtrit

from unbraid.clustering.occupancy import closeness, embed
from unbraid.clustering.sample import spread_rows, sums
from unbraid.data.actions import ActionSpace
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.novelty import Norm, Norms, excess
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.cloning import decisions
from unbraid.training.likelihoods import row_log_likelihoods

MOST_STEPS = 256
BLOCK_EPISODES = 256
EMBEDDED_AT_ONCE = 2**13
MOST_NATS_PER_COLUMN = 10.0
FALSE_ALARMS = 0.002  # Of each sign.
LEAST_REACH = 0.05


def signs_of(
    data: Trajectories,
    episodes: np.ndarray,
    embeddings: np.ndarray,
    clone: Layers,
    centre: np.ndarray,
) -> np.ndarray:
    """[episode, sign]: how unlikely its actions are, how its errors persist, how far off it goes.

    The second finds a steady player among random ones, to whom every action is equally likely.
    """
    size = min(BLOCK_EPISODES, data.rows_at_once // (2 * MOST_STEPS))
    blocks = np.split(episodes, range(size, len(episodes), size))
    of_actions = np.vstack([_action_signs(data, block, clone) for block in blocks])
    return np.hstack([of_actions, -closeness(embeddings, centre[None])])


def _action_signs(data: Trajectories, episodes: np.ndarray, clone: Layers) -> np.ndarray:
    space, (rows, counts) = data.action_space, spread_rows(data, episodes, MOST_STEPS)
    later = rows > np.repeat(data.starts[episodes], counts)
    now, before = decisions(data, rows), decisions(data, rows - later)
    most = MOST_NATS_PER_COLUMN * len(space.columns)
    surprise = np.minimum(-row_log_likelihoods(space, clone, *now), most)
    error, earlier = (_errors(space, clone, *each) for each in (now, before))
    sizes = sums((error**2 + earlier**2).sum(1) / 2, counts) + 1
    persistence = sums(later * (error * earlier).sum(1), counts) / sizes
    return np.column_stack([sums(surprise, counts) / counts, persistence])


def _errors(
    space: ActionSpace, clone: Layers, states: np.ndarray, actions: np.ndarray, legal: np.ndarray
) -> np.ndarray:
    outputs = apply_layers(clone, states)
    mean, log_deviation, logits = split_outputs(
        space, masked(space, outputs, legal) if legal.shape[1] else outputs
    )
    mean = mean.clip(*space.bounds) if space.ranges else mean
    errors = space.as_vectors(actions) - np.hstack([mean, *(softmax(each, 1) for each in logits)])
    errors[:, : len(space.ranges)] *= np.exp(-log_deviation)
    return errors.clip(-3, 3)


def norms_of(held_out: HeldOut, frequencies: np.ndarray) -> Norms:
    data, sample = held_out.data, held_out.sample
    embeddings = embed(data, sample.episodes, frequencies)
    norms: list[Norm | None] = []
    for style in range(held_out.count):
        judges, found, own = [], [], []
        for clone, seen, held in held_out.halves(style):
            judges.append((clone, embeddings[seen].mean(0)))
            found.append(signs_of(data, sample.episodes[held], embeddings[held], *judges[-1]))
            own.append(sample.lengths[held])
        if not judges:
            norms.append(None)
            continue
        # Only the first half's judge is kept, so its own median is the usual one.
        lengths = np.concatenate(own)
        centred = np.vstack([each - np.median(each, 0) for each in found])
        usual, length = np.median(found[0], 0), np.median(lengths, keepdims=True)
        if min(map(len, found)) < 10:
            usual = np.median(np.vstack(found), 0)
            centred = np.vstack(found) - usual
        reach = reach_of(excess(centred, np.zeros(1), lengths / length))
        norms.append(Norm(*judges[0], usual, reach, length))
    return tuple(norms)


def reach_of(excesses: np.ndarray) -> np.ndarray:
    """A normal prediction limit, which widens for few episodes; or their own tail, if longer."""
    count = len(excesses)
    deviation = np.quantile(np.abs(excesses), 0.9, axis=0) / 1.645
    normal = stdtrit(count - 1, 1 - FALSE_ALARMS) * deviation * np.sqrt(1 + 1 / count)
    return np.maximum(np.maximum(normal, np.quantile(excesses, 0.995, axis=0)), LEAST_REACH)


def oddness(
    data: Trajectories, norms: Norms, frequencies: np.ndarray, tried: np.ndarray
) -> np.ndarray:
    """[episode, style], where `tried` is true. NaN without an action, or without a norm."""
    result = np.full(tried.shape, np.nan)
    if not data.acted.any():
        return result
    acted, judged = data.acted_part()
    for style, norm in enumerate(norms):
        chosen = np.flatnonzero(tried[judged, style])
        for own in np.split(chosen, range(EMBEDDED_AT_ONCE, len(chosen), EMBEDDED_AT_ONCE)):
            if norm and len(own):
                signs = signs_of(
                    acted, own, embed(acted, own, frequencies), norm.clone, norm.centre
                )
                result[judged[own], style] = norm.oddness(signs, acted.lengths[own])
    return result
