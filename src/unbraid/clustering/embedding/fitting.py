"""Fits the episode embeddings to a log.

The action network is trained so that a player's earlier deviations predict their later ones.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.linalg import block_diag

from unbraid.clustering.embedding.embedder import (
    DIRECTIONS,
    FREQUENCIES,
    ActionEmbedder,
    Embedder,
    StepSample,
    current_size,
    deviations,
)
from unbraid.clustering.linear_policies import main_axes
from unbraid.clustering.sample import Sample
from unbraid.data.indexing import max_rows_per_episode
from unbraid.data.stores.lazy import LazyRows
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.budget import default_steps
from unbraid.training.cloning import weight_decay
from unbraid.training.loop import Stage, StepContext, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.train_state import TrainState, warmup_cosine

SCALES = (0.5, 1.0, 2.0)
TRAINING_ROWS = 300_000
HIDDEN = (64, 64)
UNITS_PER_BATCH = 8
STEPS_PER_HALF = 32
TRAINING_STEPS = (250, 3000)
LEARNING_RATE = 1e-2
MAX_ACTION_COLUMNS = 32
MAX_EXACT_COLUMNS = 256  # The exact solution's time grows with the cube of the columns.


def fit_embedder(
    sample: Sample, rng: np.random.Generator, monitor: Monitor, history: bool = False
) -> Embedder:
    cap = max_rows_per_episode(sample.lengths, min(TRAINING_ROWS, sample.data.chunk_rows // 2), 2)
    steps = StepSample.of(sample.data, sample.episodes, cap)
    actions = _fit_actions(steps, sample.players, history, rng, monitor)
    # Each frequency uses two columns. A kernel on all columns would hide a difference in a few.
    chosen = rng.random((current_size(sample.data), FREQUENCIES)).argsort(0) < 2
    frequencies = chosen * rng.normal(0, np.resize(SCALES, FREQUENCIES), chosen.shape)
    return Embedder(frequencies.astype(np.float32), actions)


def _fit_actions(
    steps: StepSample, units: np.ndarray, history: bool, rng: np.random.Generator, monitor: Monitor
) -> ActionEmbedder:
    inputs, weights = steps.inputs(history), steps.action_weights()
    linear = _linear_residuals(inputs, steps.actions, weights)
    targets = apply_layers((linear,), np.hstack([inputs, steps.actions]))
    count, width = default_steps(len(inputs) // 12, *TRAINING_STEPS), targets.shape[1]
    halves = _sample_halves(np.repeat(units, steps.counts), weights, count * UNITS_PER_BATCH, rng)
    rows = LazyRows(len(halves), lambda i: (inputs[halves[i]], targets[halves[i]]))
    layers = init_layers((inputs.shape[1], *HIDDEN, width * (DIRECTIONS + 1)), rng, 0.5)
    stage = Stage("fitting embeddings", count, UNITS_PER_BATCH, stage_seed(rng), split=False)
    decay, sampler = weight_decay(inputs.shape[1], len(inputs)), np.arange(len(halves))
    state = train(stage, _update, TrainState.of(layers), rows, sampler, monitor, constants=decay)

    *hidden, last = jax.device_get(state.model)
    probe = halves[: 4096 // STEPS_PER_HALF].ravel()
    directions = deviations((*hidden, last), inputs[probe], targets[probe], np)[1]
    gains, axes = np.linalg.eigh((directions.mT @ directions).mean(0) + 1e-9 * np.eye(DIRECTIONS))
    whitening = block_diag(np.eye(width), *[axes / np.sqrt(gains.clip(1e-9))] * width)
    last = tuple((array @ whitening).astype(np.float32) for array in last)
    return ActionEmbedder((linear, *hidden, last), gains.astype(np.float32), history)


def _update(
    state: TrainState[Layers], batch: tuple[Array, Array], context: StepContext
) -> tuple[TrainState[Layers], Array]:
    """A batch is [unit, earlier or later, step, column]. The constant is the weight decay."""
    inputs, targets = (array.reshape(-1, array.shape[-1]) for array in batch)

    def loss(layers: Layers) -> Array:
        residuals, directions = deviations(layers, inputs, targets, jnp)
        scores = (directions * residuals[..., None]).sum(1)
        earlier = scores.reshape(-1, 2, STEPS_PER_HALF, DIRECTIONS)[:, :1].mean(2)
        # The earlier half predicts the later one. The reverse would leak noise through the states.
        habits = (earlier * jnp.arange(2)[:, None]).reshape(-1, DIRECTIONS)
        habits = jnp.repeat(habits, STEPS_PER_HALF, 0)
        return ((residuals - (directions * habits[:, None]).sum(2)) ** 2).sum(1).mean()

    learning_rate = warmup_cosine(LEARNING_RATE, context.progress)
    return state.gradient_step(loss, learning_rate, context.constants)


def _linear_residuals(
    inputs: np.ndarray, actions: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a layer that outputs a linear policy's residuals, with a total variance of 1.

    If actions are absolute targets, nearly all of their variance comes from the state.
    """
    if actions.shape[1] > MAX_EXACT_COLUMNS:
        axes = main_axes(actions - actions.mean(0), MAX_ACTION_COLUMNS)
        weight, bias = _linear_residuals(inputs, actions @ axes, weights)
        return np.vstack([weight[: inputs.shape[1]], axes @ weight[inputs.shape[1] :]]), bias
    table = np.hstack([inputs, actions])
    mean = np.average(table, 0, weights)
    table = (table - mean) * np.sqrt(weights / weights.sum())[:, None]
    moments, size = (table.T @ table).astype(float), inputs.shape[1]
    slopes = np.linalg.solve(moments[:size, :size] + 1e-4 * np.eye(size), moments[:size, size:])
    weight = np.vstack([-slopes, np.eye(actions.shape[1])])
    variances, axes = np.linalg.eigh(weight.T @ moments @ weight)
    weight = weight @ axes[:, -MAX_ACTION_COLUMNS:] / np.sqrt(max(variances.sum(), 1e-6))
    return weight.astype(np.float32), (-mean @ weight).astype(np.float32)


def _sample_halves(
    units: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns rows before and after a random step of a unit, as [unit, earlier or later, step]."""
    order = np.argsort(units, kind="stable")
    cumulative, totals = weights[order].cumsum(dtype=float), np.bincount(units, weights)
    chosen = rng.choice(len(totals), count, p=totals / totals.sum())[:, None, None]
    cuts, within = rng.uniform(0.2, 0.8, (count, 1)), rng.random((2, count, STEPS_PER_HALF))
    fractions = np.stack([cuts * within[0], cuts + (1 - cuts) * within[1]], 1)
    targets = totals.cumsum()[chosen] - totals[chosen] * (1 - fractions)
    return order[np.searchsorted(cumulative, targets).clip(max=len(order) - 1)]
