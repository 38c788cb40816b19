"""Training the chooser of `policy("switch")`: where each style is credible, and what it earns."""

from functools import partial

import jax
import numpy as np

from unbraid.data.assignment import Assignment
from unbraid.data.chunks import subsample
from unbraid.data.indexing import positions
from unbraid.data.trajectories import Trajectories
from unbraid.learners.style_values import default_discount_and_n_step, fit_style_values
from unbraid.models.mlp import init_layers, outputs_of
from unbraid.policy.layers import Layers
from unbraid.policy.style_selector import Hysteresis, StyleSelector
from unbraid.policy.support import credible_styles
from unbraid.training.budget import steps_for_epochs
from unbraid.training.classifier import StateRows, fit_state_classifier
from unbraid.training.loop import Sizes, batched_map
from unbraid.training.monitor import Monitor
from unbraid.training.returns import monte_carlo_returns, return_scale
from unbraid.training.samplers import resampling_table
from unbraid.training.transitions import Lookahead, all_states

HIDDEN = (64, 64)
BATCH_SIZE = 256
MAX_ROWS = 2**17
CREDIBILITY = 10.0
MIN_HOLD = 5


def fit_style_selector(
    whole: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
) -> StyleSelector:
    if styles.count == 1:
        blank = ((np.zeros((whole.state_size, 1), np.float32), np.zeros(1, np.float32)),)
        return StyleSelector(Hysteresis(CREDIBILITY, MIN_HOLD, 0.0), blank, blank)
    # Its losses are not recorded: they would join the lower-bound learner's, of the same names.
    monitor = Monitor(monitor.console)
    data, episodes = subsample(whole, min(whole.chunk_rows, MAX_ROWS), styles.labels, rng)
    posterior, (discount, n_step) = styles.posterior[episodes], default_discount_and_n_step(whole)
    sizes = Sizes(HIDDEN, steps_for_epochs(data.steps, 8, BATCH_SIZE, 500, 4000), BATCH_SIZE)
    states, transitions = (
        all_states(data),
        Lookahead.of(data, np.arange(data.steps), discount, n_step),
    )
    classifier = fit_classifier(data, posterior, np.ones(data.steps), sizes, rng, monitor)
    credible = credible_styles(batched_map(partial(outputs_of, classifier), states), CREDIBILITY)
    labels = np.append(data.per_step(posterior.argmax(1)), posterior.argmax(1))
    returns, counted = monte_carlo_returns(data, discount), data.per_step(data.has_actions)
    values, layers = fit_style_values(
        states, labels, credible, counted, transitions, returns, sizes, rng, monitor
    )
    margin = transitions.td_error(values[np.arange(len(labels)), labels]) / return_scale(returns)
    return StyleSelector(Hysteresis(CREDIBILITY, max(n_step, MIN_HOLD), margin), classifier, layers)


def fit_classifier(
    data: Trajectories,
    posterior: np.ndarray,
    counted: np.ndarray,
    sizes: Sizes,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Layers:
    """Of the style, from the state alone. `counted` flags the steps that it learns from."""
    if posterior.shape[1] == 1:
        return jax.device_get(init_layers((data.state_size, 1), rng))
    # Visits per episode: by steps, a style that falls at once would own the first state, as
    # it starts so often. Early steps are few and decide much, so they count for more.
    weights = data.per_step((posterior / (posterior.sum(0) + 1e-12)).astype(np.float32))
    sampler = resampling_table(weights.sum(1) * counted / np.sqrt(1 + positions(data.lengths)))
    examples = StateRows(data.states(), weights / weights.sum(1, keepdims=True))
    return fit_state_classifier(examples, sampler, sizes, rng, monitor)
