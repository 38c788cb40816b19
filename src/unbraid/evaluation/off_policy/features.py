"""Two networks, whose last hidden layers are the features that Q is fitted on."""

from typing import Any, NamedTuple

import jax
import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import MultiHeadMLP, init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.budget import steps_for_epochs
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import discounted_sums, monte_carlo_returns
from unbraid.training.samplers import resampling_table
from unbraid.training.supervised import RegressionStep
from unbraid.training.train_state import TrainState

HIDDEN = (128, 128)
BATCH_SIZE = 256
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.03
DISCOUNTS = (0.9, 0.98, 0.995)
BLOCK_ROWS = 8192
MAX_Z_SCORE = 6.0  # Without a cap, a rare reward would dominate the loss.


class Features(NamedTuple):
    state_network: Layers  # Predicts each style's returns and chances of termination.
    action_network: Layers  # Predicts the reward, and the change in those predictions.

    @classmethod
    def fit(
        cls, data: Trajectories, labels: np.ndarray, rng: np.random.Generator, monitor: Monitor
    ) -> "Features":
        styles, states = data.per_step(labels).astype(np.int32), data.states()
        last, ends = data.lengths.cumsum() - 1, np.zeros(data.steps)
        ends[last] = data.terminated
        futures = [monte_carlo_returns(data, discount) for discount in DISCOUNTS]
        futures += [discounted_sums(ends, data.lengths, discount) for discount in DISCOUNTS]
        count = int(labels.max()) + 1
        weights = np.bincount(styles)[styles] ** -0.5  # A small style needs features too.
        steps = {
            "state": steps_for_epochs(data.steps, 4, BATCH_SIZE, 200, 2500),
            "action": steps_for_epochs(data.steps, 6, BATCH_SIZE, 300, 4000),
        }

        def fit(name: str, inputs: np.ndarray, targets: list[Any], weights: np.ndarray) -> Layers:
            layers = init_layers((inputs.shape[1], *HIDDEN, count * len(targets)), rng)
            state = TrainState.of(MultiHeadMLP(layers, count))
            rows = inputs, styles, _standardise(targets, styles)
            stage = Stage(f"fitting {name} features", steps[name], BATCH_SIZE, stage_seed(rng))
            step = RegressionStep(LEARNING_RATE, WEIGHT_DECAY)
            state = train(stage, step, state, rows, resampling_table(weights), monitor, advance)
            return jax.device_get(state.model.layers)

        def predict(rows: np.ndarray) -> np.ndarray:
            heads = apply_layers(state_network, states[rows]).reshape(len(rows), count, -1)
            return heads[np.arange(len(rows)), styles[rows]]

        with monitor.progress("estimating returns", sum(steps.values())) as advance:
            state_network = fit("state", states, futures, weights)
            blocks = np.array_split(np.arange(data.steps), 1 + data.steps // BLOCK_ROWS)
            predictions = np.vstack([predict(rows) for rows in blocks])
            changes = np.roll(predictions, -1, 0) - predictions
            changes[last] = 0
            inputs = np.hstack([states, data.action_space.as_vectors(data.encoded_actions())])
            targets = [data.step_rewards(), *changes.T]
            return cls(state_network, fit("action", inputs, targets, weights * data.action_known))

    def of_states(self, states: np.ndarray) -> np.ndarray:
        return np.maximum(apply_layers(self.state_network[:-1], states), 0)

    def of_actions(self, states: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return np.maximum(apply_layers(self.action_network[:-1], np.hstack([states, vectors])), 0)


def _standardise(columns: list[np.ndarray], styles: np.ndarray) -> np.ndarray:
    """Returns the columns' z-scores within each style."""
    sizes, table = np.bincount(styles), np.empty((len(styles), len(columns)), np.float32)
    for i, values in enumerate(columns):
        centred = values - (np.bincount(styles, values) / sizes)[styles]
        floor = 1e-4 * np.abs(values).mean() or 1.0
        table[:, i] = centred / (np.sqrt(np.bincount(styles, centred**2) / sizes) + floor)[styles]
    return table.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
