"""The first stage: a Gaussian for each style, and a classifier of style from state."""

import numpy as np

from unbraid.data.assignment import Assignment
from unbraid.data.indexing import deal_folds
from unbraid.data.trajectories import Trajectories
from unbraid.learners.style_selector import fit_classifier
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import StepBatch
from unbraid.policy.support import Coordinates, Region, Support
from unbraid.training.cloning import CloningConstants, CloningStep, weight_decay
from unbraid.training.loop import Sizes, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import resampling_table
from unbraid.training.train_state import TrainState

LEARNING_RATE = 3e-3
HELD_OUT_ONE_IN = 10


def held_out_steps(data: Trajectories, styles: Assignment, rng: np.random.Generator) -> np.ndarray:
    """Those of every tenth episode, in the styles that have ten."""
    spare = np.bincount(styles.labels)[styles.labels] >= HELD_OUT_ONE_IN
    held = spare & (deal_folds(styles.labels, HELD_OUT_ONE_IN, rng) == 0)
    held_steps = data.per_step(held) & data.action_known
    return held_steps & (data.action_known & ~held_steps).any()


def fit_support(
    data: Trajectories,
    styles: Assignment,
    region: Region,
    held_out: np.ndarray,
    sizes: Sizes,
    rank: int,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Support:
    coordinates = Coordinates(data.action_space, region.atanh)
    shares = (styles.posterior / (data.lengths @ styles.posterior)).astype(np.float32)
    steps = StepBatch(data.states(), coordinates.of(data.encoded_actions()), data.legal_actions())
    rows = steps, data.per_step(shares)
    sampler = resampling_table(rows[1].sum(1) * (data.action_known & ~held_out))
    decay = weight_decay(data.state_size, data.steps)
    update = CloningStep(coordinates.space, LEARNING_RATE)
    network = TrainState.of(MLPPolicy.create(data, sizes.hidden, styles.count, rank, rng))
    stage = sizes.stage("fitting the support", rng)
    network = train(
        stage, update, network, rows, sampler, monitor, constants=CloningConstants(decay)
    )
    behaviours = tuple(map(network.model.network.folded, range(styles.count)))

    classifier = fit_classifier(data, styles.posterior, ~held_out, sizes, rng, monitor)
    return Support(region, coordinates, behaviours, classifier)


def coverage(support: Support, data: Trajectories, steps: np.ndarray) -> float:
    return float(support.covers(data.states(steps), data.encoded_actions(steps)).mean())
