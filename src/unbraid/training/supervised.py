"""Supervised learning: regression, fitted value iteration, and the classifier of styles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.models.mlp import MultiHeadMLP, StyledMLP, outputs_of
from unbraid.policy.layers import Layers
from unbraid.training.loop import StepContext, Trainer
from unbraid.training.returns import return_scale
from unbraid.training.samplers import Sampler, sample_styles
from unbraid.training.train_state import TrainState, warmup_cosine

CLASSIFIER_LEARNING_RATE = 3e-3


@dataclass(frozen=True)
class RegressionStep:
    """Minimises the mean squared error on a batch of `(inputs, styles, targets)`.

    `styles` holds labels, or a weight for each style. It is None if the model takes no style.
    """

    learning_rate: float
    weight_decay: float = 0.0

    def __call__(self, state: TrainState, batch: Any, context: StepContext) -> tuple[Any, Array]:
        inputs, styles, targets = batch
        arguments = [inputs]
        if styles is not None and styles.ndim > 1:
            arguments.append(sample_styles(styles, context.key))
        elif styles is not None:
            arguments.append(jnp.eye(state.model.styles)[styles])

        def loss(model: Callable[..., Array]) -> Array:
            return jnp.mean((model(*arguments).reshape(targets.shape) - targets) ** 2)

        rate = warmup_cosine(self.learning_rate, context.progress)
        return state.gradient_step(loss, rate, self.weight_decay)


class ValueFunction(NamedTuple):
    """The value of a state is `centre + scale · model(state, style)`."""

    model: Any
    centre: float
    scale: float


def fit_values(
    name: str,
    model: StyledMLP | MultiHeadMLP,
    returns: np.ndarray,
    backup: Callable[[ValueFunction], np.ndarray],
    rows_for: Callable[[Callable[[Any], np.ndarray]], Any],
    sampler: Sampler,
    trainer: Trainer,
    rounds: int,
    learning_rate: float,
) -> ValueFunction:
    """Regresses on the Monte Carlo `returns` first, and then on each `backup` of the last fit.

    `rows_for` builds the rows for `RegressionStep`, given a function from row numbers to targets.
    """
    targets, centre, scale = returns, float(returns.mean()), return_scale(returns)
    state, step = TrainState.of(model), RegressionStep(learning_rate)
    trainer = trainer._replace(steps=max(trainer.steps // rounds, 1))

    def standardised(rows: Any) -> np.ndarray:
        return ((targets[rows] - centre) / scale).astype(np.float32)

    with trainer.monitor.progress(name, rounds * trainer.steps) as advance:
        for rounds_left in reversed(range(rounds)):
            rows = rows_for(standardised)
            state = trainer.train(name, step, state, rows, sampler, advance=advance)
            if rounds_left:
                targets = backup(ValueFunction(state.model, centre, scale))
    return ValueFunction(jax.device_get(state.model), centre, scale)


def fit_state_classifier(
    states: np.ndarray, posterior: np.ndarray, sampler: np.ndarray, trainer: Trainer
) -> Layers:
    """Trains a network to predict the style from the state alone."""
    state = TrainState.of(trainer.network(states.shape[1], posterior.shape[1]))
    rows = states, posterior
    state = trainer.train("classifying states", _classifier_step, state, rows, sampler)
    return jax.device_get(state.model)


def _classifier_step(state: TrainState, batch: Any, context: StepContext) -> tuple[Any, Array]:
    states, posterior = batch

    def loss(layers: Layers) -> Array:
        return -(posterior * jax.nn.log_softmax(outputs_of(layers, states))).sum(1).mean()

    return state.gradient_step(loss, warmup_cosine(CLASSIFIER_LEARNING_RATE, context.progress))
