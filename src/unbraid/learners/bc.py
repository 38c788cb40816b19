"""Behaviour cloning of each style."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from msgspec import structs

from unbraid.data.assignment import Assignment
from unbraid.data.chunks import gather, map_episodes
from unbraid.data.stores.history import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.best_style import best_style
from unbraid.models.kinds import POLICY_KINDS
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import CloningConstants, CloningStep, weight_decay
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Weights, step_sampler
from unbraid.training.setting_types import Hidden, Positive, Rank, Steps
from unbraid.training.train_state import TrainState

EPOCHS = 16
EPOCHS_ON_IMAGES = 6  # The encoder has had some already.
STEP_RANGE = (1000, 20_000)


class BC(Learner, frozen=True):
    """Maximises `Σ_k p(k | step) · log π_k(action | state)`. Fields: docs/settings.md."""

    name: ClassVar[str] = "bc"
    needs_rewards: ClassVar[bool] = False
    on_images: ClassVar[Mapping[str, int]] = {"batch_size": 64}
    plain: ClassVar[bool] = False  # Without our weight decay, and our balance of the Gaussians.

    steps: Steps | None = None
    hidden: Hidden = (192, 192, 192)
    learning_rate: Positive = 2e-3
    rank: Rank = 9

    def with_defaults(self, data: Trajectories) -> Self:
        epochs = EPOCHS_ON_IMAGES if data.observation_space.images else EPOCHS
        steps = steps_for_epochs(data.steps, epochs, self.batch_size, *STEP_RANGE)
        return structs.replace(self, steps=self.steps or steps)

    def step_weights(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> Weights:
        return np.ones_like

    def learn(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        assert self.steps is not None
        merits, timeline = self.step_weights(data, styles, rng, monitor), styles.timeline_in(data)

        def weights(rows: np.ndarray) -> np.ndarray:
            return merits(rows) * data.action_known[rows]

        def sums(part: Trajectories, episodes: slice) -> np.ndarray:
            rows = data.starts[episodes.start] + np.arange(part.steps)
            return np.add.reduceat(weights(rows)[:, None] * timeline.at(rows), part.starts)

        # The styles share the batches equally, whatever their sizes; the best takes half of them.
        shares = np.ones(styles.count)
        if (best := best_style(data, styles)) is not None:
            shares[best] = max(styles.count - 1, 1)
        shares /= map_episodes(data, sums).sum(0)

        def own(rows: np.ndarray) -> np.ndarray:
            return timeline.at(rows) * shares

        sampler = step_sampler(data, lambda rows: weights(rows) * own(rows).sum(1))

        decay = 0.0 if self.plain else weight_decay(data.state_size, data.steps)
        update = CloningStep(data.action_space, self.learning_rate, balanced=not self.plain)
        model_type = POLICY_KINDS["mlp"].model
        assert model_type
        model = model_type(data).create(data, self.hidden, styles.count, self.rank, rng)
        stage = Stage("training policies", self.steps, self.batch_size, stage_seed(rng))
        rows = LazyRows(data.steps, lambda rows: (model.batch(data, rows), np.float32(own(rows))))
        rows = rows if data.observation_space.images else gather(data, rows.rows_at)
        constants = CloningConstants(decay, model.constants(data))
        state = train(
            stage, update, TrainState.of(model), rows, sampler, monitor, constants=constants
        )
        return LearnedPolicies(state.model.policies(data)).require_finite(data)
