"""The module that trains flow policies. The styles share its weights, and have their own biases."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.random import Generator

from unbraid.data.trajectories import Trajectories
from unbraid.models.action_chunks import ActionChunks, ChunkBatch, ChunkSettings
from unbraid.models.mlp import AdaptedLinear, OneHot
from unbraid.models.policy_model import LossContext, PolicyModel
from unbraid.policy.flow import TIME_FREQUENCIES, Flow, denoise, encode_states
from unbraid.policy.layers import Linears
from unbraid.policy.policy import Policy

# The error in the velocity is the error in the codes, divided by the time that is left. Without
# this floor, the last moments of the flow would dominate the loss.
MIN_TIME_LEFT = 0.3
# In 256ths. Without dropout, a policy more often circles in a state that the log never had.
DROPOUT = 32


class FlowPolicy(PolicyModel):
    encoder: tuple[AdaptedLinear, ...]
    denoiser: tuple[AdaptedLinear, ...]

    examples = ActionChunks
    weight_decay_range = (0, 0.1)  # Dropout and noise do most of the regularising.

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
        """A gated block has three matrices, so it is two thirds as wide as a hidden layer."""
        width, size = max(2 * max(hidden, default=0) // 3, 4), len(constants.coding.centre)
        layer = partial(AdaptedLinear.create, styles=styles, rank=0, rng=rng)

        def blocks() -> list[AdaptedLinear]:
            return [layer(width, width, gain) for gain in (1, 1, 0.3) * -(-len(hidden) // 2)]

        encoder = layer(data.state_size, width, 1.0), *blocks()
        denoiser = layer(size + len(TIME_FREQUENCIES), width, 0.5), *blocks()
        return cls(encoder, (*denoiser, layer(width, size, 0.1)))

    def loss(self, batch: ChunkBatch, style: OneHot, context: LossContext) -> Array:
        (states, codes, known), keys = batch, jax.random.split(context.key, 5)
        *_, state_noise, corrections = context.constants
        noise = state_noise * jax.random.normal(keys[0], states.shape)
        codes = codes + noise[:, : len(corrections)] @ corrections
        start = jax.random.normal(keys[1], codes.shape)
        times = jax.random.uniform(keys[2], (len(codes), 1))
        encoder, denoiser = map(
            _with_dropout, (self.encoder, self.denoiser), (style,) * 2, keys[3:]
        )
        features = encode_states(encoder, states + noise, jnp)
        predicted = denoise(denoiser, features, start + times * (codes - start), times, jnp)
        errors = (predicted - codes) / jnp.maximum(1 - times, MIN_TIME_LEFT)
        return (errors.reshape(*known.shape, -1) ** 2 * known[..., None]).mean()

    def with_extra_input(self) -> Self:
        return eqx.tree_at(lambda model: model.encoder[0], self, self.encoder[0].with_extra_input())

    def policies(self, data: Trajectories, constants: Any = ()) -> tuple[Policy, ...]:
        settings: ChunkSettings = constants
        length = len(settings.coding.centre) // len(data.action_space.columns)
        timing, policies = Flow.Description(length, settings.played, settings.min_progress), []
        for style in range(len(self.encoder[0].style_bias)):
            encoder, denoiser = (
                tuple(layer.merge_adapter(style) for layer in part)
                for part in (self.encoder, self.denoiser)
            )
            policies.append(Policy.for_data(data, Flow(encoder, denoiser, settings.coding, timing)))
        return tuple(policies)


def _with_dropout(layers: Sequence[AdaptedLinear], style: OneHot, key: Array) -> Linears:
    """Drops some inputs of each gated block's last layer, which is every third."""

    def apply(index: int, rows: Array) -> Array:
        if index and index % 3 == 0:
            kept = jax.random.bits(jax.random.fold_in(key, index), rows.shape, np.uint8) >= DROPOUT
            rows = rows * kept / (1 - DROPOUT / 256)
        return layers[index](rows, style)

    return [partial(apply, index) for index in range(len(layers))]
