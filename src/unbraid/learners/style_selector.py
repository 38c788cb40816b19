"""Training the chooser of `policy("switch")`: where each style is credible, and what it earns."""

from functools import partial

import jax
import numpy as np

from unbraid.clustering.sample import positions
from unbraid.clustering.styles import Styles
from unbraid.data.chunks import sample_of
from unbraid.data.trajectories import Trajectories
from unbraid.learners.style_values import fit_style_values, outlook_of
from unbraid.models.mlp import new_layers, outputs_of
from unbraid.policy.layers import Layers
from unbraid.policy.style_selector import Chooser, Patience
from unbraid.policy.support import credible_styles
from unbraid.training.classifier import StateRows, trained_classifier
from unbraid.training.loop import Sizes, sweep
from unbraid.training.monitor import Monitor
from unbraid.training.returns import Transitions, all_states, first_returns, spread_of
from unbraid.training.samplers import draw_table
from unbraid.training.train_state import passes

HIDDEN = (64, 64)
BATCH_SIZE = 256
MOST_ROWS = 2**17
CREDIBILITY = 10.0
LEAST_HOLD = 5


def fit_chooser(
    whole: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
) -> Chooser:
    if styles.count == 1:
        blank = ((np.zeros((whole.state_size, 1), np.float32), np.zeros(1, np.float32)),)
        return Chooser(Patience(CREDIBILITY, LEAST_HOLD, 0.0), blank, blank)
    # Its losses are not recorded: they would join the lower-bound learner's, of the same names.
    monitor = Monitor(monitor.console)
    data, episodes = sample_of(whole, min(whole.rows_at_once, MOST_ROWS), styles.labels, rng)
    posterior, (discount, horizon) = styles.posterior[episodes], outlook_of(whole)
    sizes = Sizes(HIDDEN, passes(data, 8, BATCH_SIZE, 500, 4000), BATCH_SIZE)
    states, transitions = all_states(data), Transitions.of(data, discount, horizon)
    classifier = fit_classifier(data, posterior, np.ones(data.steps), sizes, rng, monitor)
    credible = credible_styles(sweep(partial(outputs_of, classifier), states), CREDIBILITY)
    labels = np.append(data.per_step(posterior.argmax(1)), posterior.argmax(1))
    returns, counted = first_returns(data, discount), data.per_step(data.has_actions)
    values, layers = fit_style_values(
        states, labels, credible, counted, transitions, returns, sizes, rng, monitor
    )
    margin = transitions.error_of(values[np.arange(len(labels)), labels]) / spread_of(returns)
    return Chooser(Patience(CREDIBILITY, max(horizon, LEAST_HOLD), margin), classifier, layers)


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
        return jax.device_get(new_layers((data.state_size, 1), rng))
    # Visits per episode: by steps, a style that falls at once would own the first state, as
    # it starts so often. Early steps are few and decide much, so they count for more.
    weights = data.per_step((posterior / (posterior.sum(0) + 1e-12)).astype(np.float32))
    draws = draw_table(weights.sum(1) * counted / np.sqrt(1 + positions(data.lengths)))
    examples = StateRows(data.standard_observations(), weights / weights.sum(1, keepdims=True))
    return trained_classifier(examples, draws, sizes, rng, monitor)
