"""Fitting value functions, by rounds of regression on targets that are recomputed in between."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.models.adapters import StyledMLP
from unbraid.models.mlp import MultiHeadMLP
from unbraid.training.loop import Sizes, StepContext, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import return_scale
from unbraid.training.samplers import Sampler, sample_styles
from unbraid.training.train_state import TrainState, warmup_cosine

ValueModel = StyledMLP | MultiHeadMLP


@dataclass(frozen=True)
class RegressionStep:
    """A batch is inputs, styles and targets. A row's style is a label, or a weight for each."""

    learning_rate: float
    weight_decay: float = 0.0

    def __call__(
        self, state: TrainState[Any], batch: tuple[Any, Any, Any], context: StepContext
    ) -> tuple[TrainState[Any], Array]:
        (inputs, styles, targets), count = batch, state.model.styles
        style = sample_styles(styles, context.key) if styles.ndim > 1 else jnp.eye(count)[styles]

        def loss(model: ValueModel) -> Array:
            return jnp.mean((model(inputs, style) - targets.reshape(len(style), -1)) ** 2)

        rate = warmup_cosine(self.learning_rate, context.progress)
        return state.gradient_step(loss, rate, self.weight_decay)


class ValueFunction(NamedTuple):
    """The value of a state is `centre + scale · model(state, style)`."""

    model: Any
    centre: float
    scale: float


def fit_values(
    name: str,
    model: ValueModel,
    returns: np.ndarray,
    backup: Callable[[ValueFunction], np.ndarray],
    rows_for: Callable[[Callable[[Any], np.ndarray]], Any],
    sampler: Sampler,
    sizes: Sizes,
    rounds: int,
    learning_rate: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> ValueFunction:
    """Regresses on the Monte Carlo `returns` first, and then on each `backup` of the last fit.

    `rows_for` gives the rows of `RegressionStep`, from a function that gives some rows' targets.
    """
    targets, centre, scale = returns, float(returns.mean()), return_scale(returns)
    state, step = TrainState.of(model), RegressionStep(learning_rate)
    sizes = sizes._replace(steps=max(sizes.steps // rounds, 1))

    def standardised(rows: Any) -> np.ndarray:
        return ((targets[rows] - centre) / scale).astype(np.float32)

    with monitor.progress(name, rounds * sizes.steps) as advance:
        for rounds_left in reversed(range(rounds)):
            stage = sizes.stage(name, rng)
            state = train(stage, step, state, rows_for(standardised), sampler, monitor, advance)
            if rounds_left:
                targets = backup(ValueFunction(state.model, centre, scale))
    return ValueFunction(jax.device_get(state.model), centre, scale)
