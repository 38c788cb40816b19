"""Weighted behaviour cloning of several styles at once. It is EM's M-step, and trains policies."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.models.policy_model import PolicyModel, StepBatch
from unbraid.policy.layers import Layers
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.loop import StepContext
from unbraid.training.samplers import sample_styles
from unbraid.training.train_state import TrainState, warmup_cosine

Model = TypeVar("Model", bound=PolicyModel)


class CloningConstants(NamedTuple):
    weight_decay: float  # As a field of the step, it would cause a compilation for every log.
    of_model: Any = ()


@dataclass(frozen=True)
class CloningStep:
    """Minimises `−Σ_k w_k log π_k(a | s)`. A batch is steps, and their weight for each style."""

    space: ActionSpace
    learning_rate: float
    balanced: bool = False

    def __call__(
        self, state: TrainState[Model], batch: tuple[StepBatch, np.ndarray], context: StepContext
    ) -> tuple[TrainState[Model], Array]:
        (steps, weights), (decay, constants) = batch, context.constants
        style = sample_styles(weights, context.key)
        return state.gradient_step(
            lambda model: model.loss(self.space, steps, style, constants, self.balanced),
            warmup_cosine(self.learning_rate, context.progress),
            decay,
        )


def weight_decay(inputs: int, rows: int) -> float:
    """It is strong where there are few rows for many inputs, and negligible on a large log."""
    return min(200 * inputs / rows, 3.0)


def layers_of(policy: Policy) -> Layers:
    assert isinstance(policy.network, MLP)
    return policy.network.layers
