"""The M-step (SORL, equation 4). Each call continues to train one network of style adapters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unbraid.data.chunks import gather
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import StepBatch
from unbraid.policy.policy import Policy
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import CloningConstants, CloningStep, weight_decay
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import style_sampler
from unbraid.training.train_state import TrainState

STAGE = "fitting styles"
HIDDEN = (64, 64)
RANK = 9
BATCH_SIZE = 256
LEARNING_RATE = 5e-3
FEW_ADAPTERS = 4  # Networks get at least this many, to share compiled code with `CrossFit`.


class MStep:
    def __init__(
        self,
        data: Trajectories,
        count: int,
        hidden: tuple[int, ...],
        rank: int,
        rng: np.random.Generator,
        monitor: Monitor,
        learning_rate: float = LEARNING_RATE,
    ) -> None:
        self.steps = steps_for_epochs(data.steps, 8, BATCH_SIZE, 250, 750)
        self._count, self._rng, self._monitor = count, rng, monitor
        self._update = CloningStep(learning_rate)
        self._spare = max(FEW_ADAPTERS - count, 0) if count > 1 else 0
        self._state = TrainState.of(MLPPolicy.create(data, hidden, count + self._spare, rank, rng))

    def fit(
        self, data: Trajectories, timeline: Timeline, advance: Callable[[int], None]
    ) -> tuple[Policy, ...]:
        # The square root gives a rare style enough training.
        weights = timeline.posterior / np.sqrt(timeline.totals + 1)
        padded = np.pad(weights, ((0, 0), (0, self._spare))).astype(np.float32)
        weights_at = replace(timeline, posterior=padded).at
        rows = gather(data, lambda rows: (StepBatch.of(data, rows), weights_at(rows)))
        sampler = style_sampler(data, weights_at)
        stage = Stage(STAGE, self.steps, BATCH_SIZE, stage_seed(self._rng), split=False)
        constants = CloningConstants.of(
            data.action_space, weight_decay(data.state_size, data.steps)
        )
        self._state = train(
            stage,
            self._update,
            self._state,
            rows,
            sampler,
            self._monitor,
            advance,
            constants=constants,
        )
        return self._state.model.policies(data)[: self._count]
