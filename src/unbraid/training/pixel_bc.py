"""Cloning from images, with an adapter for each style on the encoder too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from unbraid.data.image_encoder import Sight
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.stores.history import Lazy
from unbraid.data.trajectories import Trajectories
from unbraid.models.adapters import StyledMLP
from unbraid.models.distributions import log_likelihood
from unbraid.models.pixel_mlp import Scales, SeeingMLP
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.cloning import CloneStep, draw_styles
from unbraid.training.loop import BLOCK_BYTES, Stage, Tick, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Draws, Weights
from unbraid.training.train_state import Trainee, annealed


class SeenRows(NamedTuple):
    numbers: np.ndarray
    frames: np.ndarray
    actions: Any
    legal: Any
    more: np.ndarray  # The styles' weights or, for the shared encoder, the standardised return.

    @classmethod
    def of(cls, data: Trajectories, more: Callable[[np.ndarray], np.ndarray]) -> Lazy:
        def rows_at(rows: np.ndarray) -> SeenRows:
            actions = data.encoded_actions(rows), data.legal_actions(rows)
            numbers, frames = data.numbers_and_frames(rows)
            numbers = data.observation_space.continuous(numbers)
            return cls(numbers, frames, *actions, more(rows).astype(np.float32))

        return Lazy(data.steps, rows_at)


def states_in(normaliser: Normaliser, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    """As a policy with that normaliser sees them, which may be through its style's own encoder."""
    if normaliser is data.normaliser or not isinstance(normaliser, Sight):
        return data.standard_observations(rows)
    blocks = np.array_split(rows, 1 + len(rows) * data.observation_space.size // BLOCK_BYTES)
    return np.vstack([normaliser.states(*data.numbers_and_frames(block)) for block in blocks])


def seeing_policies(
    data: Trajectories,
    styles_at: Weights,
    head: StyledMLP,
    stage: Stage,
    step: CloneStep,
    draws: Draws,
    decay: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Policy, ...]:
    sight, seen, done = data.normaliser, data.observation_space, data.action_space
    assert isinstance(sight, Sight)
    state, update = Trainee.of(SeeingMLP.create(sight, head, rng)), _Step(seen, step)
    rows = SeenRows.of(data, styles_at)
    network = train(
        stage, update, state, rows, draws, monitor, lookup=(Scales.of(sight), decay)
    ).model
    return tuple(
        Policy(seen, network.sight(sight, style), MLP(network.head.folded(style)), done)
        for style in range(len(head.layers[0].style_bias))
    )


@dataclass(frozen=True)
class _Step:
    seen: ObservationSpace
    cloning: CloneStep

    def __call__(
        self, state: Trainee[SeeingMLP], batch: SeenRows, tick: Tick
    ) -> tuple[Trainee[SeeingMLP], Array]:
        (scales, decay), (numbers, frames, actions, legal, weights) = tick.lookup, batch
        style, cloning = draw_styles(weights, tick.key), self.cloning

        def loss(network: SeeingMLP) -> Array:
            outputs = network.head(network.states(self.seen, scales, numbers, frames, style), style)
            return -log_likelihood(cloning.space, outputs, actions, legal, cloning.balanced).mean()

        return state.descend(loss, annealed(cloning.learning_rate, tick.done), decay)
