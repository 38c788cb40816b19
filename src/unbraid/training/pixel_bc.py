"""Cloning from images, with an adapter for each style on the encoder too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from unbraid.data.image_encoder import ImageEncoder
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.stores.history import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.models.adapters import StyledMLP
from unbraid.models.distributions import log_likelihood
from unbraid.models.pixel_mlp import PixelMLP, Scales
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.cloning import CloningStep, sample_styles
from unbraid.training.loop import BLOCK_BYTES, Stage, StepContext, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Sampler, Weights
from unbraid.training.train_state import TrainState, warmup_cosine


class PixelBatch(NamedTuple):
    numbers: np.ndarray
    frames: np.ndarray
    actions: Any
    legal: Any
    more: np.ndarray  # The styles' weights or, for the shared encoder, the standardised return.

    @classmethod
    def of(cls, data: Trajectories, more: Callable[[np.ndarray], np.ndarray]) -> LazyRows:
        def rows_at(rows: np.ndarray) -> PixelBatch:
            actions = data.encoded_actions(rows), data.legal_actions(rows)
            numbers, frames = data.numbers_and_frames(rows)
            numbers = data.observation_space.unwrap_angles(numbers)
            return cls(numbers, frames, *actions, more(rows).astype(np.float32))

        return LazyRows(data.steps, rows_at)


def states_in(normaliser: Normaliser, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    """As a policy with that normaliser sees them, which may be through its style's own encoder."""
    if normaliser is data.normaliser or not isinstance(normaliser, ImageEncoder):
        return data.states(rows)
    blocks = np.array_split(rows, 1 + len(rows) * data.observation_space.size // BLOCK_BYTES)
    return np.vstack([normaliser.states(*data.numbers_and_frames(block)) for block in blocks])


def seeing_policies(
    data: Trajectories,
    styles_at: Weights,
    head: StyledMLP,
    stage: Stage,
    step: CloningStep,
    sampler: Sampler,
    decay: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Policy, ...]:
    image_encoder, seen, done = data.normaliser, data.observation_space, data.action_space
    assert isinstance(image_encoder, ImageEncoder)
    state, update = TrainState.of(PixelMLP.create(image_encoder, head, rng)), _Step(seen, step)
    rows = PixelBatch.of(data, styles_at)
    network = train(
        stage, update, state, rows, sampler, monitor, constants=(Scales.of(image_encoder), decay)
    ).model
    return tuple(
        Policy(
            seen, network.image_encoder(image_encoder, style), MLP(network.head.folded(style)), done
        )
        for style in range(len(head.layers[0].style_bias))
    )


@dataclass(frozen=True)
class _Step:
    seen: ObservationSpace
    cloning: CloningStep

    def __call__(
        self, state: TrainState[PixelMLP], batch: PixelBatch, context: StepContext
    ) -> tuple[TrainState[PixelMLP], Array]:
        (scales, decay), (numbers, frames, actions, legal, weights) = context.constants, batch
        style, cloning = sample_styles(weights, context.key), self.cloning

        def loss(network: PixelMLP) -> Array:
            outputs = network.head(network.states(self.seen, scales, numbers, frames, style), style)
            return -log_likelihood(cloning.space, outputs, actions, legal, cloning.balanced).mean()

        return state.gradient_step(
            loss, warmup_cosine(cloning.learning_rate, context.progress), decay
        )
