"""The M-step: one network with an adapter for each style, trained on from round to round."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unbraid.clustering.crossfit import FEW_ADAPTERS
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
BATCH_SIZE = 256
LEARNING_RATE = 5e-3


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
        self.steps = steps_for_epochs(data.steps, 8, BATCH_SIZE, 250, 750)  # Of a round.
        self._count, self._rng, self._monitor = count, rng, monitor
        self._update = CloningStep(data.action_space, learning_rate)
        # Spare adapters let it share the search's compiled code.
        self._spare = max(FEW_ADAPTERS - count, 0) if count > 1 else 0
        self._network = TrainState.of(
            MLPPolicy.create(data, hidden, count + self._spare, rank, rng)
        )

    def fitted(
        self, data: Trajectories, timeline: Timeline, advance: Callable[[int], None]
    ) -> tuple[Policy, ...]:
        # Halfway to equal shares, so that a rare style is learned too.
        shares = timeline.posterior / np.sqrt(timeline.totals + 1)
        padded = np.pad(shares, ((0, 0), (0, self._spare))).astype(np.float32)
        styles_at = replace(timeline, posterior=padded).at
        rows = gather(data, lambda rows: (StepBatch.of(data, rows), styles_at(rows)))
        sampler = style_sampler(data, styles_at)
        stage = Stage(STAGE, self.steps, BATCH_SIZE, stage_seed(self._rng), split=False)
        decay = CloningConstants(weight_decay(data.state_size, data.steps))
        self._network = train(
            stage,
            self._update,
            self._network,
            rows,
            sampler,
            self._monitor,
            advance,
            constants=decay,
        )
        return self._network.model.policies(data)[: self._count]
