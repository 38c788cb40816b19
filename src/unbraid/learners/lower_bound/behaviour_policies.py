"""The first stage: a Gaussian for each style, and a classifier of style from state."""

import numpy as np

from unbraid.clustering.sample import deal_folds
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import ALL, Trajectories
from unbraid.learners.style_selector import fit_classifier
from unbraid.policy.support import Coordinates, Region, Support
from unbraid.training.cloning import (
    CloningBatch,
    CloningStep,
    new_network,
    step_batch,
    weight_decay,
)
from unbraid.training.loop import Sizes, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import resampling_table

LEARNING_RATE = 3e-3
HELD_OUT_ONE_IN = 10


def held_out_steps(data: Trajectories, styles: Styles, rng: np.random.Generator) -> np.ndarray:
    """Those of every tenth episode, in the styles that have ten."""
    spare = np.bincount(styles.labels)[styles.labels] >= HELD_OUT_ONE_IN
    held = spare & (deal_folds(styles.labels, HELD_OUT_ONE_IN, rng) == 0)
    held_steps = data.per_step(held) & data.action_known
    return held_steps & (data.action_known & ~held_steps).any()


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
    states, actions, legal = step_batch(data, ALL)
    rows = CloningBatch(states, coordinates.of(actions), legal, data.per_step(shares))
    sampler = resampling_table(rows.style_weights.sum(1) * (data.action_known & ~held_out))
    decay = weight_decay(data.state_size, data.steps)
    update = CloningStep(coordinates.space, LEARNING_RATE)
    network = new_network(data, sizes.hidden, styles.count, rank, rng)
    stage = sizes.stage("fitting the support", rng)
    network = train(stage, update, network, rows, sampler, monitor, constants=decay)
    behaviours = tuple(map(network.model.folded, range(styles.count)))

    classifier = fit_classifier(data, styles.posterior, ~held_out, sizes, rng, monitor)
    return Support(region, coordinates, behaviours, classifier)


def coverage(support: Support, data: Trajectories, steps: np.ndarray) -> float:
    return float(support.covers(data.states(steps), data.encoded_actions(steps)).mean())
