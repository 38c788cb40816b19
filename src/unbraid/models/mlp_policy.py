"""The module that trains MLP policies on states, with a low-rank adapter for each style."""

from typing import Any, Self

from jaxtyping import Array
from numpy.random import Generator

from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import OneHot, StyledMLP
from unbraid.models.policy_model import LossContext, PolicyModel, StepBatch
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy


class MLPPolicy(PolicyModel):
    network: StyledMLP

    @classmethod
    def create(
        cls,
        data: Trajectories,
        hidden: tuple[int, ...],
        styles: int,
        rank: int,
        rng: Generator,
        constants: Any = (),
    ) -> Self:
        sizes = (data.state_size, *hidden, sum(data.action_space.output_sizes))
        return cls(StyledMLP.create(sizes, styles, rank, rng))

    def loss(self, batch: StepBatch, style: OneHot, context: LossContext) -> Array:
        head, _, _, balanced = context
        outputs = self.network(batch.inputs, style)
        return -log_likelihood(head, outputs, batch.actions, batch.legal, balanced).mean()

    def with_extra_input(self) -> Self:
        return type(self)(self.network.with_extra_input())

    def policies(self, data: Trajectories, constants: Any = ()) -> tuple[Policy, ...]:
        networks = map(self.network.merge_adapter, range(self.network.styles))
        return tuple(Policy.for_data(data, MLP(layers)) for layers in networks)
