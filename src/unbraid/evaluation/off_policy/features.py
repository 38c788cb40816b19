"""Two networks, whose last hidden layers are the features that Q is fitted on."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import Stage, StepContext, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import discounted_sums, monte_carlo_returns
from unbraid.training.samplers import resampling_table
from unbraid.training.train_state import TrainState, steps_for_epochs, warmup_cosine

HIDDEN = (128, 128)
BATCH_SIZE = 256
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.03
DISCOUNTS = (0.9, 0.98, 0.995)
BLOCK_ROWS = 8192
MAX_DEVIATIONS = 6.0


class _Rows(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    styles: np.ndarray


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
        # Halfway to equal shares, so that a small style's states get features too.
        shares = np.bincount(styles)[styles] ** -0.5
        steps = (
            steps_for_epochs(data, 4, BATCH_SIZE, 200, 2500),
            steps_for_epochs(data, 6, BATCH_SIZE, 300, 4000),
        )
        with monitor.progress("estimating returns", sum(steps)) as advance:

            def fitted(name: str, rows: _Rows, weights: np.ndarray, steps: int) -> Layers:
                outputs = (labels.max() + 1) * rows.targets.shape[1]
                network = TrainState.of(init_layers((rows.inputs.shape[1], *HIDDEN, outputs), rng))
                stage = Stage(f"features of {name}", steps, BATCH_SIZE, stage_seed(rng))
                sampler = resampling_table(weights)
                return jax.device_get(
                    train(stage, _step, network, rows, sampler, monitor, advance).model
                )

            outlook = fitted(
                "states", _Rows(states, _standard(futures, styles), styles), shares, steps[0]
            )
            blocks = np.array_split(np.arange(data.steps), 1 + data.steps // BLOCK_ROWS)
            seen = np.vstack(
                [_own(apply_layers(outlook, states[at]), styles[at], len(futures)) for at in blocks]
            )
            changes = np.roll(seen, -1, 0) - seen
            changes[last] = 0
            inputs = np.hstack([states, data.action_space.as_vectors(data.encoded_actions())])
            targets = _standard([data.step_rewards(), *changes.T], styles)
            effect = fitted(
                "actions", _Rows(inputs, targets, styles), shares * data.action_known, steps[1]
            )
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


def _own(outputs: np.ndarray | Array, styles: np.ndarray, width: int) -> np.ndarray | Array:
    """Each row's outputs for its own style."""
    return outputs.reshape(len(styles), -1, width)[np.arange(len(styles)), styles]


def _step(
    state: TrainState[Layers], batch: _Rows, context: StepContext
) -> tuple[TrainState[Layers], Array]:
    def loss(layers: Layers) -> Array:
        own = _own(apply_layers(layers, batch.inputs, jnp), batch.styles, batch.targets.shape[1])
        return jnp.mean((own - batch.targets) ** 2)

    return state.gradient_step(loss, warmup_cosine(LEARNING_RATE, context.progress), WEIGHT_DECAY)
