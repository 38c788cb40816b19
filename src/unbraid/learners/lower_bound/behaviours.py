"""The first stage: a Gaussian for each style, and a classifier of style from state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.clustering.sample import deal_folds, positions
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import ALL, Trajectories
from unbraid.nn.mlp import new_layers
from unbraid.policy.networks import Layers, apply_layers
from unbraid.policy.support import Coordinates, Region, Support
from unbraid.training.cloning import CloneStep, CloningRows, decisions, new_network, weight_decay
from unbraid.training.draws import draw_table
from unbraid.training.loop import Sizes, Tick, train
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import Trainee, annealed

LEARNING_RATE = 3e-3
HELD_OUT_ONE_IN = 10


class StateRows(NamedTuple):
    states: np.ndarray
    posterior: np.ndarray


def held_out_steps(data: Trajectories, styles: Styles, rng: np.random.Generator) -> np.ndarray:
    """Those of every tenth episode, in the styles that have ten."""
    spare = np.bincount(styles.labels)[styles.labels] >= HELD_OUT_ONE_IN
    held = spare & (deal_folds(styles.labels, HELD_OUT_ONE_IN, rng) == 0)
    held_steps = data.per_step(held) & data.acted
    return held_steps & (data.acted & ~held_steps).any()


def fit_support(
    data: Trajectories,
    styles: Styles,
    region: Region,
    held_out: np.ndarray,
    sizes: Sizes,
    rank: int,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Support:
    coordinates = Coordinates(data.action_space, region.atanh)
    shares = (styles.posterior / (data.lengths @ styles.posterior)).astype(np.float32)
    states, actions, legal = decisions(data, ALL)
    rows = CloningRows(states, coordinates.of(actions), legal, data.per_step(shares))
    draws = draw_table(rows.style_weights.sum(1) * (data.acted & ~held_out))
    decay = weight_decay(data.state_size, data.steps)
    update = CloneStep(coordinates.space, LEARNING_RATE)
    network = new_network(data, sizes.hidden, styles.count, rank, rng)
    stage = sizes.stage("fitting the support", rng)
    network = train(stage, update, network, rows, draws, monitor, lookup=decay)
    behaviours = tuple(map(network.model.folded, range(styles.count)))

    hidden = sizes.hidden if styles.count > 1 else ()
    classifier = Trainee.of(new_layers((data.state_size, *hidden, styles.count), rng))
    if styles.count > 1:
        # Visits per episode: by steps, a style that falls at once would own the first state, as
        # it starts so often. Early steps are few and decide much, so they count for more.
        weights = data.per_step((styles.posterior / styles.posterior.sum(0)).astype(np.float32))
        draws = draw_table(weights.sum(1) * ~held_out / np.sqrt(1 + positions(data.lengths)))
        examples = StateRows(rows.observations, weights / weights.sum(1, keepdims=True))
        stage = sizes.stage("placing the styles", rng)
        classifier = train(stage, _classifier_step, classifier, examples, draws, monitor)
    return Support(region, coordinates, behaviours, jax.device_get(classifier.model))


def coverage(support: Support, data: Trajectories, steps: np.ndarray) -> float:
    return float(
        support.covers(data.standard_observations(steps), data.encoded_actions(steps)).mean()
    )


def _classifier_step(
    state: Trainee[Layers], batch: StateRows, tick: Tick
) -> tuple[Trainee[Layers], Array]:
    def loss(layers: Layers) -> Array:
        logits = apply_layers(layers, batch.states, jnp)
        return -(batch.posterior * jax.nn.log_softmax(logits)).sum(1).mean()

    return state.descend(loss, annealed(LEARNING_RATE, tick.done))
