"""Fitting the views to a log, which is mostly training the network of the action scores."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.linalg import block_diag

from unbraid.clustering.embedding.action_scores import SCORES, ActionScores, departures
from unbraid.clustering.embedding.activity import Steps, current_size
from unbraid.clustering.embedding.embedder import FREQUENCIES, Embedder
from unbraid.clustering.sample import Sample, players_of
from unbraid.data.indexing import rows_within
from unbraid.data.stores.history import LazyRows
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


def fit_embedder(
    sample: Sample, rng: np.random.Generator, monitor: Monitor, history: bool = False
) -> Embedder:
    data, episodes = sample.data, sample.episodes
    most = rows_within(sample.lengths, min(TRAINING_ROWS, data.chunk_rows // 2), 2)
    players = np.unique(players_of(data)[episodes], return_inverse=True)[1]
    scores = _fit_scores(Steps.of(data, episodes, most), players, history, rng, monitor)
    # Each frequency is on two columns, since a difference in a few is lost in a kernel on them all.
    chosen = rng.random((current_size(data), FREQUENCIES)).argsort(0) < 2
    frequencies = chosen * rng.normal(0, np.resize(SCALES, FREQUENCIES), chosen.shape)
    return Embedder(frequencies.astype(np.float32), scores)


def _fit_scores(
    steps: Steps, units: np.ndarray, history: bool, rng: np.random.Generator, monitor: Monitor
) -> ActionScores:
    inputs, weights = steps.inputs(history), steps.decisions()
    linear = _linear_residuals(inputs, steps.actions, weights)
    targets = apply_layers((linear,), np.hstack([inputs, steps.actions]))
    count, width = default_steps(len(inputs) // 12, *TRAINING_STEPS), targets.shape[1]
    halves = _halves(np.repeat(units, steps.counts), weights, count * UNITS_PER_BATCH, rng)
    rows = LazyRows(len(halves), lambda at: (inputs[halves[at]], targets[halves[at]]))
    first = TrainState.of(init_layers((inputs.shape[1], *HIDDEN, width * (SCORES + 1)), rng, 0.5))
    stage = Stage("comparing episodes", count, UNITS_PER_BATCH, stage_seed(rng), split=False)
    decay, sampler = weight_decay(inputs.shape[1], len(inputs)), np.arange(len(halves))
    network = train(stage, ScoreStep(), first, rows, sampler, monitor, constants=decay)

    *hidden, last = jax.device_get(network.model)
    some = halves[: 4096 // STEPS_PER_HALF].ravel()
    directions = departures((*hidden, last), inputs[some], targets[some], np)[1]
    gains, axes = np.linalg.eigh((directions.mT @ directions).mean(0) + 1e-9 * np.eye(SCORES))
    whitening = block_diag(np.eye(width), *[axes / np.sqrt(gains.clip(1e-9))] * width)
    last = tuple((each @ whitening).astype(np.float32) for each in last)
    return ActionScores((linear, *hidden, last), gains.astype(np.float32), history)


@dataclass(frozen=True)
class ScoreStep:
    """A batch is [unit, earlier or later, step, column]. The lookup is the weight decay."""

    def __call__(
        self, state: TrainState[Layers], batch: tuple[Array, Array], context: StepContext
    ) -> tuple[TrainState[Layers], Array]:
        inputs, targets = (each.reshape(-1, each.shape[-1]) for each in batch)

        def loss(layers: Layers) -> Array:
            residuals, directions = departures(layers, inputs, targets, jnp)
            scores = (directions * residuals[..., None]).sum(1)
            earlier = scores.reshape(-1, 2, STEPS_PER_HALF, SCORES)[:, :1].mean(2)
            # Only the later steps are told: later states would give away earlier luck.
            told = jnp.repeat(
                (earlier * jnp.arange(2)[:, None]).reshape(-1, SCORES), STEPS_PER_HALF, 0
            )
            return ((residuals - (directions * told[:, None]).sum(2)) ** 2).sum(1).mean()

        return state.gradient_step(
            loss, warmup_cosine(LEARNING_RATE, context.progress), context.constants
        )


def _linear_residuals(
    inputs: np.ndarray, actions: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A layer from inputs and actions to what a linear policy leaves, with a total variance of 1.

    Where actions are absolute targets, nearly all of their variance is the state's own.
    """
    table = np.hstack([inputs, actions])
    mean = np.average(table, 0, weights)
    table = (table - mean) * np.sqrt(weights / weights.sum())[:, None]
    moments, size = (table.T @ table).astype(float), inputs.shape[1]
    slopes = np.linalg.solve(moments[:size, :size] + 1e-4 * np.eye(size), moments[:size, size:])
    weight = np.vstack([-slopes, np.eye(actions.shape[1])])
    variances, axes = np.linalg.eigh(weight.T @ moments @ weight)
    weight = weight @ axes[:, -MAX_ACTION_COLUMNS:] / np.sqrt(max(variances.sum(), 1e-6))
    return weight.astype(np.float32), (-mean @ weight).astype(np.float32)


def _halves(
    units: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """[draw, earlier or later, step]: rows from before and after some moment in a unit's play."""
    order = np.argsort(units, kind="stable")
    marks, totals = weights[order].cumsum(dtype=float), np.bincount(units, weights)
    drawn = rng.choice(len(totals), count, p=totals / totals.sum())[:, None, None]
    cuts, within = rng.uniform(0.2, 0.8, (count, 1)), rng.random((2, count, STEPS_PER_HALF))
    shares = np.stack([cuts * within[0], cuts + (1 - cuts) * within[1]], 1)
    places = totals.cumsum()[drawn] - totals[drawn] * (1 - shares)
    return order[np.searchsorted(marks, places).clip(max=len(order) - 1)]
