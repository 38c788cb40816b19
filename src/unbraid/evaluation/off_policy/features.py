"""Two networks, whose last hidden layers are the features that Q is fitted on."""

from dataclasses import dataclass
from typing import Any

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
from unbraid.training.train_state import TrainState
from unbraid.training.value_fitting import RegressionStep

HIDDEN = (128, 128)
BATCH_SIZE = 256
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.03
DISCOUNTS = (0.9, 0.98, 0.995)
BLOCK_ROWS = 8192
MAX_DEVIATIONS = 6.0


@dataclass(frozen=True, eq=False)
class Features:
    outlook: Layers  # From a state: each style's returns, and chances of an end, at three ranges.
    effect: Layers  # From a state and an action: the reward, and the change of that outlook.

    @classmethod
    def of(
        cls, data: Trajectories, labels: np.ndarray, rng: np.random.Generator, monitor: Monitor
    ) -> "Features":
        styles, states = data.per_step(labels).astype(np.int32), data.states()
        last, ends = data.lengths.cumsum() - 1, np.zeros(data.steps)
        ends[last] = data.terminated
        futures = [monte_carlo_returns(data, discount) for discount in DISCOUNTS]
        futures += [discounted_sums(ends, data.lengths, discount) for discount in DISCOUNTS]
        count = int(labels.max()) + 1
        # Halfway to equal shares, so that a small style's states get features too.
        shares = np.bincount(styles)[styles] ** -0.5
        steps = (
            steps_for_epochs(data.steps, 4, BATCH_SIZE, 200, 2500),
            steps_for_epochs(data.steps, 6, BATCH_SIZE, 300, 4000),
        )
        with monitor.progress("estimating returns", sum(steps)) as advance:

            def fitted(
                name: str, inputs: np.ndarray, targets: list[Any], weights: np.ndarray, steps: int
            ) -> Layers:
                layers = init_layers((inputs.shape[1], *HIDDEN, count * len(targets)), rng)
                state, rows = (
                    TrainState.of(MultiHeadMLP(layers, count)),
                    (inputs, styles, _standard(targets, styles)),
                )
                stage = Stage(f"fitting {name} features", steps, BATCH_SIZE, stage_seed(rng))
                step, sampler = (
                    RegressionStep(LEARNING_RATE, WEIGHT_DECAY),
                    resampling_table(weights),
                )
                state = train(stage, step, state, rows, sampler, monitor, advance)
                return jax.device_get(state.model.layers)

            outlook = fitted("state", states, futures, shares, steps[0])
            blocks = np.array_split(np.arange(data.steps), 1 + data.steps // BLOCK_ROWS)
            heads = (apply_layers(outlook, states[at]).reshape(len(at), count, -1) for at in blocks)
            seen = np.vstack(
                [x[np.arange(len(at)), styles[at]] for x, at in zip(heads, blocks, strict=True)]
            )
            changes = np.roll(seen, -1, 0) - seen
            changes[last] = 0
            inputs = np.hstack([states, data.action_space.as_vectors(data.encoded_actions())])
            targets = [data.step_rewards(), *changes.T]
            effect = fitted("action", inputs, targets, shares * data.action_known, steps[1])
        return cls(outlook, effect)

    def of_states(self, states: np.ndarray) -> np.ndarray:
        return np.maximum(apply_layers(self.outlook[:-1], states), 0)

    def of_actions(self, states: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return np.maximum(apply_layers(self.effect[:-1], np.hstack([states, vectors])), 0)


def _standard(columns: list[np.ndarray], styles: np.ndarray) -> np.ndarray:
    """Within each style. A rare reward is cut down, so that it does not take all the features."""
    sizes, table = np.bincount(styles), np.empty((len(styles), len(columns)), np.float32)
    for at, values in enumerate(columns):
        centred = values - (np.bincount(styles, values) / sizes)[styles]
        least = 1e-4 * np.abs(values).mean() or 1.0
        table[:, at] = centred / (np.sqrt(np.bincount(styles, centred**2) / sizes) + least)[styles]
    return table.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
