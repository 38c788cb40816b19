"""Training the chooser of `policy("switch")`: where each style is credible, and what it earns."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from unbraid.clustering.sample import positions
from unbraid.clustering.styles import Styles
from unbraid.data.parts import sample_of
from unbraid.data.trajectories import Trajectories
from unbraid.learners.style_values import fit_style_values, outlook_of, outputs_of
from unbraid.nn.mlp import new_layers
from unbraid.policy.chooser import Chooser, Patience
from unbraid.policy.networks import Layers
from unbraid.policy.support import credible_styles
from unbraid.training.draws import draw_table
from unbraid.training.loop import Sizes, Tick, sweep, train
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import Trainee, annealed, passes
from unbraid.training.transitions import Transitions, all_states, first_returns, spread_of

HIDDEN = (64, 64)
BATCH_SIZE = 256
LEARNING_RATE = 3e-3
MOST_ROWS = 2**17
CREDIBILITY = 10.0
LEAST_HOLD = 5


class StateRows(NamedTuple):
    states: np.ndarray
    posterior: np.ndarray


def fit_chooser(
    whole: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
) -> Chooser:
    if styles.count == 1:
        blank = ((np.zeros((whole.state_size, 1), np.float32), np.zeros(1, np.float32)),)
        return Chooser(Patience(CREDIBILITY, LEAST_HOLD, 0.0), blank, blank)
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
    count = posterior.shape[1]
    hidden = sizes.hidden if count > 1 else ()
    classifier = Trainee.of(new_layers((data.state_size, *hidden, count), rng))
    if count > 1:
        # Visits per episode: by steps, a style that falls at once would own the first state, as
        # it starts so often. Early steps are few and decide much, so they count for more.
        weights = data.per_step((posterior / (posterior.sum(0) + 1e-12)).astype(np.float32))
        draws = draw_table(weights.sum(1) * counted / np.sqrt(1 + positions(data.lengths)))
        examples = StateRows(data.standard_observations(), weights / weights.sum(1, keepdims=True))
        stage = sizes.stage("placing the styles", rng)
        classifier = train(stage, _classifier_step, classifier, examples, draws, monitor)
    return jax.device_get(classifier.model)


def _classifier_step(
    state: Trainee[Layers], batch: StateRows, tick: Tick
) -> tuple[Trainee[Layers], Array]:
    def loss(layers: Layers) -> Array:
        logits = outputs_of(layers, batch.states)
        return -(batch.posterior * jax.nn.log_softmax(logits)).sum(1).mean()

    return state.descend(loss, annealed(LEARNING_RATE, tick.done))
