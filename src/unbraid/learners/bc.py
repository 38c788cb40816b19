"""Behaviour cloning of each style."""

from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from msgspec import structs

from unbraid.data.chunks import gather, map_episodes
from unbraid.data.stores.lazy import LazyRows
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.best_style import best_style
from unbraid.models.kinds import POLICY_KINDS
from unbraid.models.policy_model import StepBatch
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import CloningConstants, CloningStep, weight_decay
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Weights, step_sampler
from unbraid.training.setting_types import Hidden, Positive, Rank, Steps
from unbraid.training.train_state import TrainState

EPOCHS = 16
EPOCHS_ON_IMAGES = 6  # The image encoder is already trained.
STEP_RANGE = (1000, 20_000)


class BC(Learner, frozen=True):
    """Maximises `Σ_k p(k | step) · log π_k(action | state)`. Steps are sampled by their weights."""

    name = "bc"
    needs_rewards = False
    on_images: ClassVar[Mapping[str, int]] = {"batch_size": 64}
    regularised: ClassVar[bool] = True  # Whether to use β-NLL and weight decay.

    steps: Steps | None = None  # type: ignore[assignment]
    hidden: Hidden = (192, 192, 192)
    learning_rate: Positive = 2e-3
    rank: Rank = 9

    def with_defaults(self, data: Trajectories) -> Self:
        epochs = EPOCHS_ON_IMAGES if data.observation_space.images else EPOCHS
        steps = steps_for_epochs(data.steps, epochs, self.batch_size, *STEP_RANGE)
        return structs.replace(self, steps=self.steps or steps)

    def learn(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        trainer, timeline = self._trainer(rng, monitor), styles.timeline_in(data)
        step_weights = self.step_weights(data, styles, trainer)

        def weights(rows: np.ndarray) -> np.ndarray:
            return step_weights(rows) * data.action_known[rows]

        def episode_totals(chunk: Trajectories, episodes: slice) -> np.ndarray:
            rows = data.starts[episodes.start] + np.arange(chunk.steps)
            return np.add.reduceat(weights(rows)[:, None] * timeline.at(rows), chunk.starts)

        # The best style gets half of the samples, and the other styles share the rest equally.
        balance = np.ones(styles.count)
        if (best := best_style(data, styles)) is not None:
            balance[best] = max(styles.count - 1, 1)
        balance /= map_episodes(data, episode_totals).sum(0)

        def style_weights(rows: np.ndarray) -> np.ndarray:
            return timeline.at(rows) * balance

        def batch_at(rows: np.ndarray) -> tuple[StepBatch, np.ndarray]:
            return model.batch(data, rows), style_weights(rows).astype(np.float32)

        sampler = step_sampler(data, lambda rows: weights(rows) * style_weights(rows).sum(1))
        model_type = POLICY_KINDS["mlp"].model
        assert model_type
        model = model_type(data).create(data, self.hidden, styles.count, self.rank, rng)
        has_images = data.observation_space.images
        rows = LazyRows(data.steps, batch_at) if has_images else gather(data, batch_at)
        decay = weight_decay(data.state_size, data.steps) if self.regularised else 0.0
        constants = CloningConstants.of(data.action_space, decay, model.constants(data))
        update = CloningStep(self.learning_rate, balanced=self.regularised)
        state = trainer.train(
            "training policies", update, TrainState.of(model), rows, sampler, constants=constants
        )
        return LearnedPolicies(state.model.policies(data)).require_finite(data)

    def step_weights(self, data: Trajectories, styles: Assignment, trainer: Trainer) -> Weights:
        return np.ones_like
