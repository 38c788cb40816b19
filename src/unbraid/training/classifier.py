"""A network that tells the style from the state alone."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from unbraid.models.mlp import init_layers, outputs_of
from unbraid.policy.layers import Layers
from unbraid.training.loop import Sizes, StepContext, train
from unbraid.training.monitor import Monitor
from unbraid.training.train_state import TrainState, warmup_cosine

LEARNING_RATE = 3e-3


class StateRows(NamedTuple):
    states: np.ndarray
    posterior: np.ndarray


def fit_state_classifier(
    rows: StateRows, sampler: np.ndarray, sizes: Sizes, rng: np.random.Generator, monitor: Monitor
) -> Layers:
    widths = rows.states.shape[1], *sizes.hidden, rows.posterior.shape[1]
    network, stage = TrainState.of(init_layers(widths, rng)), sizes.stage("placing the styles", rng)
    return jax.device_get(train(stage, _step, network, rows, sampler, monitor).model)


def _step(
    state: TrainState[Layers], batch: StateRows, context: StepContext
) -> tuple[TrainState[Layers], Array]:
    def loss(layers: Layers) -> Array:
        logits = outputs_of(layers, batch.states)
        return -(batch.posterior * jax.nn.log_softmax(logits)).sum(1).mean()

    return state.gradient_step(loss, warmup_cosine(LEARNING_RATE, context.progress))
