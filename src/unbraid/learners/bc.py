"""Behaviour cloning of each style."""

from typing import ClassVar, Self

import numpy as np
from msgspec import structs

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.learners.best import best_style
from unbraid.learners.learner import Learned, Learner
from unbraid.training.cloning import CloneStep, CloningRows, new_network, policies_of, weight_decay
from unbraid.training.loop import Stage, draw_table, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import passes
from unbraid.training.options import BatchSize, Hidden, Positive, Rank, Steps

EPOCHS = 16
STEP_RANGE = (1000, 20_000)


class BC(Learner, frozen=True, forbid_unknown_fields=True):
    """Maximises `Σ_k p(k | episode) · log π_k(action | state)`. Fields: docs/settings.md."""

    name: ClassVar[str] = "bc"
    needs_rewards: ClassVar[bool] = False
    plain: ClassVar[bool] = False  # Without our weight decay, and our balance of the Gaussians.

    steps: Steps | None = None
    hidden: Hidden = (192, 192, 192)
    batch_size: BatchSize = 256
    learning_rate: Positive = 2e-3
    rank: Rank = 9

    def sized_for(self, data: Trajectories) -> Self:
        steps = passes(data, EPOCHS, self.batch_size, *STEP_RANGE)
        return structs.replace(self, steps=self.steps or steps)

    def step_weights(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        return np.ones(data.steps)

    def learn(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> Learned:
        assert self.steps is not None
        weights = self.step_weights(data, styles, rng, monitor) * data.acted
        # The styles share the batches equally, whatever their sizes; the best takes half of them.
        shares = np.ones(styles.count)
        if (best := best_style(data, styles)) is not None:
            shares[best] = max(styles.count - 1, 1)
        totals = np.add.reduceat(weights, data.starts) @ styles.posterior
        rows = CloningRows.of(data, styles.posterior * shares / totals)
        draws = draw_table(weights * rows.style_weights.sum(1))
        network = new_network(data, self.hidden, styles.count, self.rank, rng)
        stage = Stage("training policies", self.steps, self.batch_size, stage_seed(rng))
        decay = 0.0 if self.plain else weight_decay(data, data.steps)
        update = CloneStep(data.action_space, self.learning_rate, balanced=not self.plain)
        network = train(stage, update, network, rows, draws, monitor, lookup=decay)
        return Learned(policies_of(network.model, data)).require_finite(data)
