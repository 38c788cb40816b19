"""Trains one model to imitate every style, with a weight for each step."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from unbraid.data.chunks import gather, map_episodes
from unbraid.data.stores.lazy import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import Examples, PolicyModel, StepBatch, Weights
from unbraid.policy.layers import apply_layers
from unbraid.policy.likelihood import MAX_NATS_PER_STEP, log_likelihood
from unbraid.training.cloning import CloningConstants, CloningStep
from unbraid.training.early_stopping import HELD_OUT_LOSS
from unbraid.training.loop import Trainer
from unbraid.training.samplers import step_sampler
from unbraid.training.train_state import TrainState

HELD_OUT_STEPS = 3000
MIN_SPACING = 10  # A smaller log has no steps to spare, and trains briefly anyway.


class StyleCloner(NamedTuple):
    data: Trajectories
    examples: Examples
    posterior: Weights  # Gives [row, style] probabilities.
    shares: np.ndarray  # Each style's share of the samples, up to a common factor.
    update: CloningStep
    weight_decay: float
    early_stopping: bool = False  # It needs an `MLPPolicy`.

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

        def row_weights(rows: np.ndarray) -> np.ndarray:
            return weights(rows) * style_weights(rows).sum(1)

        spacing, metrics = data.steps // HELD_OUT_STEPS, None
        if self.early_stopping and episode_inputs is None and spacing >= MIN_SPACING:
            # One row of each stretch. A fixed place in it could hide every episode's first step.
            places = np.random.default_rng(0).integers(spacing, size=data.steps // spacing + 1)
            held_out = (spacing * np.arange(len(places)) + places)[:-1]
            test_weights = weights(held_out)[:, None] * style_weights(held_out)
            metrics = partial(self._held_out_loss, StepBatch.of(data, held_out), test_weights)
            sampler = step_sampler(
                data, lambda i: row_weights(i) * (i % spacing != places[i // spacing]), length
            )
        else:
            sampler = step_sampler(data, row_weights, length)
        rows = LazyRows(data.steps, batch_at) if examples.lazy else gather(data, batch_at)
        constants = CloningConstants.of(data.action_space, self.weight_decay, examples.constants)
        # A sequence's steps are alike, so a batch has twice as many of them.
        trainer = trainer._replace(batch_size=-(-trainer.batch_size * min(length, 2) // length))
        state, extras = TrainState.of(model), {"constants": constants, "metrics": metrics}
        return trainer.train(stage, self.update, state, rows, sampler, **extras).model

    def _held_out_loss(
        self, batch: StepBatch, weights: np.ndarray, state: TrainState[MLPPolicy]
    ) -> dict[str, float]:
        """Weights the steps as training does. NumPy is used because it needs no compiling."""
        space, network, total = self.data.action_space, jax.device_get(state.model.network), 0.0
        for style, own in enumerate(weights.T):
            rows = own > 1e-3 * weights.sum(1)
            outputs = apply_layers(network.merge_adapter(style), batch.inputs[rows])
            nats = -log_likelihood(space, outputs, batch.actions[rows], batch.legal[rows])
            total += own[rows] @ np.minimum(nats / len(space.columns), MAX_NATS_PER_STEP)
        return {HELD_OUT_LOSS: total / weights.sum()} if weights.any() else {}
