"""Three signs that an episode is not a style's, and the limits that its own episodes set."""

import numpy as np
from scipy.special import softmax, stdtrit

from unbraid.clustering.occupancy import embed, occupancy_score
from unbraid.data.actions import ActionSpace
from unbraid.data.indexing import spread_rows, sums
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.novelty import NoveltyModel, NoveltyModels, excess
from unbraid.models.policy_model import StepBatch
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.likelihoods import step_log_likelihoods

MAX_STEPS = 256
BLOCK_EPISODES = 256
EMBEDDED_AT_ONCE = 2**13
MAX_NATS_PER_COLUMN = 10.0
FALSE_ALARMS = 0.002  # Of each sign.
MIN_REACH = 0.05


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
    size = min(BLOCK_EPISODES, data.chunk_rows // (2 * MAX_STEPS))
    blocks = np.split(episodes, range(size, len(episodes), size))
    of_actions = np.vstack([_action_signs(data, block, clone) for block in blocks])
    return np.hstack([of_actions, -occupancy_score(embeddings, centre[None])])


def _action_signs(data: Trajectories, episodes: np.ndarray, clone: Layers) -> np.ndarray:
    space, (rows, counts) = data.action_space, spread_rows(data, episodes, MAX_STEPS)
    later = rows > np.repeat(data.starts[episodes], counts)
    now, before = StepBatch.of(data, rows), StepBatch.of(data, rows - later)
    most = MAX_NATS_PER_COLUMN * len(space.columns)
    surprise = np.minimum(-step_log_likelihoods(space, clone, *now), most)
    error, earlier = (_errors(space, clone, *each) for each in (now, before))
    sizes = sums((error**2 + earlier**2).sum(1) / 2, counts) + 1
    persistence = sums(later * (error * earlier).sum(1), counts) / sizes
    return np.column_stack([sums(surprise, counts) / counts, persistence])


def _errors(
    space: ActionSpace, clone: Layers, states: np.ndarray, actions: np.ndarray, legal: np.ndarray
) -> np.ndarray:
    outputs = apply_layers(clone, states)
    mean, log_std, logits = split_outputs(space, masked(space, outputs, legal))
    mean = mean.clip(*space.bounds) if space.continuous else mean
    errors = space.as_vectors(actions) - np.hstack([mean, *(softmax(each, 1) for each in logits)])
    errors[:, : len(space.continuous)] *= np.exp(-log_std)
    return errors.clip(-3, 3)


def fit_novelty_models(held_out: HeldOut, frequencies: np.ndarray) -> NoveltyModels:
    data, sample = held_out.data, held_out.sample
    embeddings = embed(data, sample.episodes, frequencies)
    novelty_models: list[NoveltyModel | None] = []
    for style in range(held_out.count):
        judges, found, own = [], [], []
        for clone, seen, held in held_out.halves(style):
            judges.append((clone, embeddings[seen].mean(0)))
            found.append(signs_of(data, sample.episodes[held], embeddings[held], *judges[-1]))
            own.append(sample.lengths[held])
        if not judges:
            novelty_models.append(None)
            continue
        # Only the first half's judge is kept, so its own median is the usual one.
        lengths = np.concatenate(own)
        centred = np.vstack([each - np.median(each, 0) for each in found])
        usual, length = np.median(found[0], 0), np.median(lengths, keepdims=True)
        if min(map(len, found)) < 10:
            usual = np.median(np.vstack(found), 0)
            centred = np.vstack(found) - usual
        reach = reach_of(excess(centred, np.zeros(1), lengths / length))
        novelty_models.append(NoveltyModel(*judges[0], usual, reach, length))
    return tuple(novelty_models)


def reach_of(excesses: np.ndarray) -> np.ndarray:
    """A normal prediction limit, which widens for few episodes; or their own tail, if longer."""
    count = len(excesses)
    std = np.quantile(np.abs(excesses), 0.9, axis=0) / 1.645
    normal = stdtrit(count - 1, 1 - FALSE_ALARMS) * std * np.sqrt(1 + 1 / count)
    return np.maximum(np.maximum(normal, np.quantile(excesses, 0.995, axis=0)), MIN_REACH)


def anomaly_score(
    data: Trajectories, novelty_models: NoveltyModels, frequencies: np.ndarray, tried: np.ndarray
) -> np.ndarray:
    """[episode, style], where `tried` is true. NaN without an action, or without a norm."""
    result = np.full(tried.shape, np.nan)
    if not data.action_known.any():
        return result
    acted, judged = data.with_known_actions()
    for style, norm in enumerate(novelty_models):
        chosen = np.flatnonzero(tried[judged, style])
        for own in np.split(chosen, range(EMBEDDED_AT_ONCE, len(chosen), EMBEDDED_AT_ONCE)):
            if norm and len(own):
                signs = signs_of(
                    acted, own, embed(acted, own, frequencies), norm.clone, norm.centre
                )
                result[judged[own], style] = norm.anomaly_score(signs, acted.lengths[own])
    return result
