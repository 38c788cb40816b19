"""Trains one model to imitate every style, with a weight for each step."""

from typing import Any, NamedTuple

import numpy as np

from unbraid.data.chunks import gather, map_episodes
from unbraid.data.stores.lazy import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.models.policy_model import Examples, PolicyModel, Weights
from unbraid.training.cloning import CloningConstants, CloningStep
from unbraid.training.loop import Trainer
from unbraid.training.samplers import step_sampler
from unbraid.training.train_state import TrainState


class StyleCloner(NamedTuple):
    data: Trajectories
    examples: Examples
    posterior: Weights  # Gives [row, style] probabilities.
    shares: np.ndarray  # Each style's share of the samples, up to a common factor.
    update: CloningStep
    weight_decay: float

    def train(
        self,
        stage: str,
        model: PolicyModel,
        trainer: Trainer,
        step_weights: Weights,
        episode_inputs: np.ndarray | None = None,
    ) -> PolicyModel:
        """If there are `episode_inputs`, each episode's is appended to its states."""
        data, examples, length = self.data, self.examples, self.examples.length

        def weights(rows: np.ndarray) -> np.ndarray:
            return examples.sampling_weights(rows, step_weights) * data.action_known[rows]

        def episode_totals(chunk: Trajectories, episodes: slice) -> np.ndarray:
            rows = data.starts[episodes.start] + np.arange(chunk.steps)
            return np.add.reduceat(weights(rows)[:, None] * self.posterior(rows), chunk.starts)

        balance = self.shares / map_episodes(data, episode_totals).sum(0)

        def style_weights(rows: np.ndarray) -> np.ndarray:
            return self.posterior(rows) * balance

        def batch_at(rows: np.ndarray) -> tuple[Any, np.ndarray]:
            batch = examples.batch(rows, step_weights)
            if episode_inputs is not None:
                values = episode_inputs[data.episode_of(rows)]
                column = np.broadcast_to(values, batch.inputs.T[:1].shape).T
                batch = batch._replace(inputs=np.concatenate([batch.inputs, column], -1))
            return batch, style_weights(rows).astype(np.float32)

        sampler = step_sampler(data, lambda i: weights(i) * style_weights(i).sum(1), length)
        rows = LazyRows(data.steps, batch_at) if examples.lazy else gather(data, batch_at)
        constants = CloningConstants.of(data.action_space, self.weight_decay, examples.constants)
        # A sequence's steps are alike, so a batch has twice as many of them.
        trainer = trainer._replace(batch_size=-(-trainer.batch_size * min(length, 2) // length))
        state = TrainState.of(model)
        return trainer.train(stage, self.update, state, rows, sampler, constants=constants).model
