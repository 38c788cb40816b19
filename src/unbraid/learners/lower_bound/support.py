"""Stage I of the lower-bound paper: each style's Gaussian clone, and the region that it covers."""

import numpy as np

from unbraid.data.indexing import stratified_folds
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.learners.style_selector import fit_classifier
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import StepBatch
from unbraid.policy.support import Coordinates, Region, Support
from unbraid.training.cloning import CloningConstants, CloningStep, weight_decay
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import resampling_table
from unbraid.training.train_state import TrainState

STAGE = "fitting the support"
LEARNING_RATE = 3e-3
HELD_OUT_ONE_IN = 10
COVERAGE_ROWS = 2**14
MAX_SHORTFALL = 0.1


def fit_support(
    data: Trajectories, styles: Assignment, region: Region, rank: int, trainer: Trainer
) -> tuple[Support, float | None]:
    """Returns the support, and the fraction of held-out actions that it covers."""
    held_out = held_out_steps(data, styles.labels, trainer.rng)
    coordinates = Coordinates(data.action_space, region.atanh)
    actions = coordinates.transform(data.encoded_actions())
    weights = data.per_step((styles.posterior / (data.lengths @ styles.posterior)).astype("f"))
    rows = StepBatch(data.states(), actions, data.legal_actions()), weights
    sampler = resampling_table(weights.sum(1) * (data.action_known & ~held_out))
    constants = CloningConstants.of(coordinates.space, weight_decay(data.state_size, data.steps))
    update = CloningStep(LEARNING_RATE)
    state = TrainState.of(MLPPolicy.create(data, trainer.hidden, styles.count, rank, trainer.rng))
    state = trainer.train(STAGE, update, state, rows, sampler, constants=constants)
    behaviours = tuple(map(state.model.network.merge_adapter, range(styles.count)))
    classifier = fit_classifier(data, styles.posterior, ~held_out, trainer)

    support = Support(region, coordinates, behaviours, classifier)
    test = trainer.rng.permutation(np.flatnonzero(held_out))[:COVERAGE_ROWS]
    if not len(test):
        return support, None
    return support, float(support.covers(data.states(test), data.encoded_actions(test)).mean())


def held_out_steps(data: Trajectories, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flags the steps of a tenth of the episodes, in each style that has at least ten."""
    has_enough = np.bincount(labels)[labels] >= HELD_OUT_ONE_IN
    episodes = has_enough & (stratified_folds(labels, HELD_OUT_ONE_IN, rng) == 0)
    held_out = data.per_step(episodes) & data.action_known
    return held_out & (data.action_known & ~held_out).any()


def report_coverage(coverage: float | None, alpha: float, monitor: Monitor) -> None:
    monitor.record(STAGE, held_out_coverage=coverage, wanted_coverage=1 - alpha)
    if coverage is None:
        monitor.note("No style has ten episodes, so none is held out to check the support on.")
        return
    monitor.note(f"The support covers {coverage:.1%} of held-out actions (target {1 - alpha:.1%}).")
    if coverage < 1 - alpha - MAX_SHORTFALL:
        monitor.note("Warning: that is too few, so in_support is too strict. Record more episodes.")
