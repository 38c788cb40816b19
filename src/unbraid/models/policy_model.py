"""The base class of the Equinox modules that are trained by cloning."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array
from numpy.random import Generator

from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import OneHot
from unbraid.policy.head import Head
from unbraid.policy.policy import Policy


class StepBatch(NamedTuple):
    """The inputs and actions of some steps, with a row for each step."""

    inputs: Any  # The states, unless a model asks for something else.
    actions: np.ndarray  # Encoded.
    legal: np.ndarray  # A flag for each logit. It has no columns if the log has no masks.

    @classmethod
    def of(cls, data: Trajectories, rows: np.ndarray, inputs: Any = None) -> "StepBatch":
        inputs = data.states(rows) if inputs is None else inputs
        return cls(inputs, data.encoded_actions(rows), data.legal_actions(rows))


class PolicyModel(eqx.Module):
    """One module that holds the policies of all the styles while they are trained."""

    @classmethod
    @abstractmethod
    def create(
        cls, data: Trajectories, hidden: tuple[int, ...], styles: int, rank: int, rng: Generator
    ) -> Self: ...

    @staticmethod
    def batch(data: Trajectories, rows: np.ndarray) -> StepBatch:
        return StepBatch.of(data, rows)

    @staticmethod
    def constants(data: Trajectories) -> Any:
        """Returns the arrays that `loss` needs, and that training must not change."""
        return ()

    @abstractmethod
    def loss(
        self, head: Head, batch: StepBatch, style: OneHot, constants: Any, balanced: bool
    ) -> Array:
        """Returns the mean cloning loss. `balanced` is as in `log_likelihood`."""

    @abstractmethod
    def policies(self, data: Trajectories) -> tuple[Policy, ...]:
        """Returns each style's policy, ready to act in NumPy."""
