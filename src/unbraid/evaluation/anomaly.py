"""Computes the three anomaly features, and fits their limits to each style's held-out episodes."""

import numpy as np
from scipy.special import softmax, stdtrit

from unbraid.clustering.kernel_means import embed, kernel_similarity
from unbraid.data.actions import ActionSpace
from unbraid.data.chunks import evenly_spaced_rows
from unbraid.data.indexing import ragged_sum
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.novelty import NoveltyModel, NoveltyModels, discount_short
from unbraid.models.policy_model import StepBatch
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.cloning import step_log_likelihoods

MAX_STEPS = 256
BLOCK_EPISODES = 256
EMBEDDED_AT_ONCE = 2**13
MAX_NATS_PER_COLUMN = 10.0
FALSE_ALARMS_PER_FEATURE = 0.002
MIN_LIMIT = 0.05


def anomaly_features_of(
    data: Trajectories,
    episodes: np.ndarray,
    embeddings: np.ndarray,
    clone: Layers,
    centre: np.ndarray,
) -> np.ndarray:
    """Returns each episode's surprisal, autocorrelation of errors, and distance from `centre`.

    Autocorrelation detects a steady player even if the clone finds every action equally likely.
    """
    size = min(BLOCK_EPISODES, data.chunk_rows // (2 * MAX_STEPS))
    blocks = np.split(episodes, range(size, len(episodes), size))
    of_actions = np.vstack([_action_features(data, block, clone) for block in blocks])
    return np.hstack([of_actions, -kernel_similarity(embeddings, centre[None])])


def _action_features(data: Trajectories, episodes: np.ndarray, clone: Layers) -> np.ndarray:
    space, (rows, counts) = data.action_space, evenly_spaced_rows(data, episodes, MAX_STEPS)
    later = rows > np.repeat(data.starts[episodes], counts)
    now, before = StepBatch.of(data, rows), StepBatch.of(data, rows - later)
    max_nats = MAX_NATS_PER_COLUMN * len(space.columns)
    surprisal = np.minimum(-step_log_likelihoods(space, clone, *now), max_nats)
    error, previous = _errors(space, clone, now), _errors(space, clone, before)
    squares = ragged_sum((error**2 + previous**2).sum(1) / 2, counts) + 1
    autocorrelation = ragged_sum(later * (error * previous).sum(1), counts) / squares
    return np.column_stack([ragged_sum(surprisal, counts) / counts, autocorrelation])


def _errors(space: ActionSpace, clone: Layers, batch: StepBatch) -> np.ndarray:
    states, actions, legal = batch
    mean, log_std, logits = split_outputs(space, masked(space, apply_layers(clone, states), legal))
    mean = mean.clip(*space.bounds) if space.continuous else mean
    errors = space.as_vectors(actions) - np.hstack([mean, *(softmax(x, 1) for x in logits)])
    errors[:, : len(space.continuous)] *= np.exp(-log_std)
    return errors.clip(-3, 3)


def fit_novelty_models(held_out: HeldOut, frequencies: np.ndarray) -> NoveltyModels:
    embeddings = embed(held_out.data, held_out.sample.episodes, frequencies)
    return tuple(_fit_model(held_out, embeddings, style) for style in range(held_out.count))


def _fit_model(held_out: HeldOut, embeddings: np.ndarray, style: int) -> NoveltyModel | None:
    sample, models, folds, fold_lengths = held_out.sample, [], [], []
    for clone, train, test in held_out.folds(style):
        models.append((clone, embeddings[train].mean(0)))
        episodes = sample.episodes[test]
        folds.append(anomaly_features_of(sample.data, episodes, embeddings[test], *models[-1]))
        fold_lengths.append(sample.lengths[test])
    if not models:
        return None
    # Only the first fold's clone and centre are kept, so the medians are that fold's.
    medians = np.median(folds[0], 0)
    centred = np.vstack([features - np.median(features, 0) for features in folds])
    if min(map(len, folds)) < 10:
        medians = np.median(np.vstack(folds), 0)
        centred = np.vstack(folds) - medians
    lengths = np.concatenate(fold_lengths)
    length = np.median(lengths, keepdims=True)
    limits = _limits(discount_short(centred, lengths / length))
    return NoveltyModel(*models[0], medians, limits, length)


def _limits(excesses: np.ndarray) -> np.ndarray:
    """Returns a normal prediction limit, or the empirical quantile if that is higher."""
    count = len(excesses)
    std = np.quantile(np.abs(excesses), 0.9, axis=0) / 1.645
    normal = stdtrit(count - 1, 1 - FALSE_ALARMS_PER_FEATURE) * std * np.sqrt(1 + 1 / count)
    return np.maximum(np.maximum(normal, np.quantile(excesses, 0.995, axis=0)), MIN_LIMIT)


def anomaly_score(
    data: Trajectories, models: NoveltyModels, frequencies: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Returns [episode, style] where `wanted` is true. It is NaN without actions or a model."""
    scores = np.full(wanted.shape, np.nan)
    if not data.action_known.any():
        return scores
    known, with_actions = data.with_known_actions()
    for style, model in enumerate(models):
        chosen = np.flatnonzero(wanted[with_actions, style])
        for block in np.split(chosen, range(EMBEDDED_AT_ONCE, len(chosen), EMBEDDED_AT_ONCE)):
            if model and len(block):
                embeddings, lengths = embed(known, block, frequencies), known.lengths[block]
                features = anomaly_features_of(known, block, embeddings, model.clone, model.centre)
                scores[with_actions[block], style] = model.anomaly_score(features, lengths)
    return scores
