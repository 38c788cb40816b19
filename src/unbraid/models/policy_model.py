"""The base class of the Equinox modules that are trained by cloning."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array
from numpy.random import Generator

from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import OneHot
from unbraid.policy.head import Head
from unbraid.policy.policy import Policy

Weights = Callable[[np.ndarray], np.ndarray]  # Maps row numbers to their weights.
PAUSE_WEIGHT = 0.01  # For a policy that cannot know how long it has waited.


class StepBatch(NamedTuple):
    """The inputs and actions of some steps, with a row for each step."""

    inputs: Any  # The states, unless a model asks for something else.
    actions: np.ndarray  # Encoded.
    legal: np.ndarray  # A flag for each logit. It has no columns if the log has no masks.

    @classmethod
    def of(cls, data: Trajectories, rows: np.ndarray, inputs: Any = None) -> "StepBatch":
        inputs = data.states(rows) if inputs is None else inputs
        return cls(inputs, data.encoded_actions(rows), data.legal_actions(rows))


class Examples:
    """Turns the steps of a log into a model's batches. Here, an example is a single step."""

    length = 1  # The number of recorded steps that an example is trained on.
    lazy = False  # Whether the examples of all the steps would be much larger than the log.
    constants: Any = ()  # The arrays that the model needs, and that training must not change.

    def __init__(self, data: Trajectories, rng: Generator) -> None:
        self._data = data

    def style_posterior(self, styles: Assignment, rng: Generator) -> Weights:
        """Returns a function from row numbers to the probability of each style."""
        return styles.timeline_in(self._data).at

    def sampling_weights(self, rows: np.ndarray, step_weights: Weights) -> np.ndarray:
        return step_weights(rows)

    def batch(self, rows: np.ndarray, step_weights: Weights) -> Any:
        """Returns a named tuple with the field `inputs`."""
        return StepBatch.of(self._data, rows)


class LossContext(NamedTuple):
    head: Head
    constants: Any  # Those of the `Examples`.
    key: Array
    balanced: bool  # As in `log_likelihood`.


class PolicyModel(eqx.Module):
    """One module that holds the policies of all the styles while they are trained."""

    examples: ClassVar[type[Examples]] = Examples
    weight_decay_range: ClassVar[tuple[float, float]] = (0, np.inf)

    @classmethod
    @abstractmethod
    def create(
        cls,
        data: Trajectories,
        hidden: tuple[int, ...],
        styles: int,
        rank: int,
        rng: Generator,
        constants: Any = (),
    ) -> Self: ...

    @abstractmethod
    def loss(self, batch: Any, style: OneHot, context: LossContext) -> Array:
        """Returns the mean cloning loss."""

    def with_extra_input(self) -> Self:
        """Returns the same function, for states with one more column. The skill dial needs it."""
        raise NotImplementedError

    @abstractmethod
    def policies(self, data: Trajectories, constants: Any = ()) -> tuple[Policy, ...]:
        """Returns each style's policy, ready to act in NumPy."""
