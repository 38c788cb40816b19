"""Training the style selector: a classifier of the credible styles, and the styles' values.

Stages I and II of the lower-bound learner use the same two networks.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np

from unbraid.data.chunks import subsample
from unbraid.data.indexing import ragged_arange
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import MultiHeadMLP, init_layers, outputs_of
from unbraid.policy.ensembles import Hysteresis, StyleSelector
from unbraid.policy.layers import Layers
from unbraid.policy.support import credible_styles
from unbraid.training.budget import steps_for_epochs
from unbraid.training.loop import Trainer, batched_map
from unbraid.training.monitor import Monitor
from unbraid.training.returns import monte_carlo_returns, return_scale
from unbraid.training.samplers import resampling_table
from unbraid.training.supervised import ValueFunction, fit_state_classifier, fit_values
from unbraid.training.transitions import Lookahead, all_states

HIDDEN = (64, 64)
BATCH_SIZE = 256
MAX_ROWS = 2**17
CREDIBILITY = 10.0
MIN_HOLD = 5
ROUNDS = 10
TD_LAMBDA = 0.9
LEARNING_RATE = 3e-3


class ValueData(NamedTuple):
    """The values' training data. `states` and `labels` also have a row for each final state."""

    states: np.ndarray
    labels: np.ndarray
    lookahead: Lookahead
    returns: np.ndarray
    has_style: np.ndarray  # False for the steps of an episode that has no known action.

    @classmethod
    def of(cls, data: Trajectories, labels: np.ndarray, discount: float, n_step: int) -> Self:
        lookahead = Lookahead.of(data, np.arange(data.steps), discount, n_step)
        labels = np.append(data.per_step(labels), labels)
        returns = monte_carlo_returns(data, discount)
        return cls(all_states(data), labels, lookahead, returns, data.per_step(data.has_actions))


def fit_style_selector(
    data: Trajectories, styles: Assignment, rng: np.random.Generator
) -> StyleSelector:
    if styles.count == 1:
        zeros = ((np.zeros((data.state_size, 1), np.float32), np.zeros(1, np.float32)),)
        return StyleSelector(Hysteresis(CREDIBILITY, MIN_HOLD, 0.0), zeros, zeros)
    discount, n_step = default_discount_and_n_step(data)
    data, episodes = subsample(data, min(data.chunk_rows, MAX_ROWS), styles.labels, rng)
    steps = steps_for_epochs(data.steps, 8, BATCH_SIZE, 500, 4000)
    # It trains beside the policies, so it shows no progress and records no losses.
    trainer = Trainer(HIDDEN, steps, BATCH_SIZE, rng, Monitor())
    classifier = fit_classifier(data, styles.posterior[episodes], np.ones(data.steps), trainer)
    log = ValueData.of(data, styles.labels[episodes], discount, n_step)
    logits = batched_map(partial(outputs_of, classifier), log.states)
    values, layers = fit_style_values(log, credible_styles(logits, CREDIBILITY), trainer)
    error = log.lookahead.td_error(values[np.arange(len(values)), log.labels])
    hysteresis = Hysteresis(CREDIBILITY, max(n_step, MIN_HOLD), error / return_scale(log.returns))
    return StyleSelector(hysteresis, classifier, layers)


def default_discount_and_n_step(data: Trajectories) -> tuple[float, int]:
    """Both grow with the length of a typical episode."""
    length = float(np.average(data.lengths / data.episode_fractions, weights=data.lengths))
    return 1 - 1 / min(max(2 * length, 20), 1000), min(max(int(length // 60), 1), 16)


def fit_classifier(
    data: Trajectories, posterior: np.ndarray, included: np.ndarray, trainer: Trainer
) -> Layers:
    """Trains a classifier of the style from the state, on the steps that `included` flags."""
    if posterior.shape[1] == 1:
        return jax.device_get(init_layers((data.state_size, 1), trainer.rng))
    # Visits are counted per episode. Per step, a style that falls at once would be the only
    # credible one near the start. Early steps get more weight, because they are few but decisive.
    weights = data.per_step((posterior / (posterior.sum(0) + 1e-12)).astype(np.float32))
    sampler = resampling_table(weights.sum(1) * included / np.sqrt(1 + ragged_arange(data.lengths)))
    targets = weights / weights.sum(1, keepdims=True)
    return fit_state_classifier(data.states(), targets, sampler, trainer)


def fit_style_values(
    log: ValueData, can_take_over: np.ndarray, trainer: Trainer
) -> tuple[np.ndarray, Layers]:
    """Fits each style's value by TD(λ), in place of the lower-bound paper's equation 13.

    `can_take_over` and the returned values have the axes [state, style]. The returned network
    outputs standardised values.
    """
    states, labels, lookahead, returns, has_style = log
    steps, styles = len(returns), can_take_over.shape[1]

    def evaluate(value: ValueFunction) -> np.ndarray:
        outputs = batched_map(partial(outputs_of, value.model.layers), states)
        return value.centre + value.scale * outputs

    def backup(value: ValueFunction) -> np.ndarray:
        values = evaluate(value)
        recorded = values[np.arange(len(labels)), labels]
        # A takeover must gain more than the TD error. Otherwise noise would count as a gain.
        takeover = np.where(can_take_over, values, -np.inf).max(1) - lookahead.td_error(recorded)
        return takeover_returns(lookahead, recorded, takeover, TD_LAMBDA)

    def rows_for(targets: Callable[[slice], np.ndarray]) -> tuple[np.ndarray, ...]:
        return states[:steps], labels[:steps], targets(slice(None))

    model = MultiHeadMLP(trainer.network(states.shape[1], styles), styles)
    sampler = resampling_table(has_style / np.bincount(labels[:steps])[labels[:steps]])
    problem = model, returns, backup, rows_for, sampler
    value = fit_values("fitting style values", *problem, trainer, ROUNDS, LEARNING_RATE)
    return evaluate(value), value.model.layers


def takeover_returns(
    lookahead: Lookahead, values: np.ndarray, takeover_values: np.ndarray, td_lambda: float
) -> np.ndarray:
    """Returns λ-returns that bootstrap wherever changing style (a takeover) has a higher value."""
    steps, next_rows = len(lookahead.rewards), lookahead.next_rows
    continues = (next_rows < steps) & (takeover_values <= values)[next_rows]
    traces = lookahead.discounts * td_lambda * continues
    next_values = np.maximum(values, takeover_values)[next_rows].astype(float)
    returns = lookahead.rewards + (lookahead.discounts - traces) * next_values
    next_rows = np.where(continues, next_rows, 0)
    # Each iteration doubles how far every row has looked ahead.
    while traces.max() > 1e-7:
        returns, traces = returns + traces * returns[next_rows], traces * traces[next_rows]
        next_rows = next_rows[next_rows]
    return returns
