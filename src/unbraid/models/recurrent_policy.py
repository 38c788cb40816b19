"""The module that trains recurrent policies, with a low-rank adapter for each style."""

from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.random import Generator

from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import AdaptedLinear, OneHot, StyledMLP
from unbraid.models.policy_model import LossContext, PolicyModel
from unbraid.models.sequences import SequenceBatch, Sequences
from unbraid.policy import recurrent
from unbraid.policy.head import Head
from unbraid.policy.likelihood import censored_log_density
from unbraid.policy.policy import Policy
from unbraid.policy.recurrent import KEEP, NEW, REST, SAME, Choice, Past, Recurrent


class RecurrentPolicy(PolicyModel):
    memoryless: StyledMLP
    gates: tuple[AdaptedLinear, ...]
    head: StyledMLP

    examples = Sequences
    weight_decay_range = (
        0.1,
        np.inf,
    )  # Only the changes of action teach it much, and they are few.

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
        """The last of `hidden` comes after the memory. The layers are two thirds as wide."""
        space, widths = data.action_space, [max(2 * width // 3, 4) for width in hidden or (0,)]
        sizes = data.state_size, *(widths[:-1] or widths), sum(space.output_sizes)
        blank = np.zeros((1, len(space.columns)))
        inputs, units = sizes[-2] + Past(blank, blank).features(space, np).shape[1], widths[-1] // 4
        gates = tuple(AdaptedLinear.create(inputs, units, 1.0, styles, 0, rng) for _ in range(2))
        head_sizes = inputs + units, widths[-1], recurrent.head_size(space)
        memoryless, head = (StyledMLP.create(x, styles, rank, rng) for x in (sizes, head_sizes))
        return cls(memoryless, gates, head)

    def loss(self, batch: SequenceBatch, style: OneHot, context: LossContext) -> Array:
        """Also clones without the memory, which keeps the last action from hiding the state."""
        (count, length), space = batch.weights.shape, context.head
        steps = jax.tree.map(lambda x: x.reshape(count * length, *x.shape[2:]), batch)
        style = jnp.repeat(style, length, axis=0)
        memoryless, gates, head = (
            [partial(layer, style=style) for layer in part]
            for part in (self.memoryless.layers, self.gates, self.head.layers)
        )
        features = recurrent.encode_states(memoryless, steps.inputs, jnp)
        inputs = jnp.hstack([features, steps.past.features(space, jnp)])
        units = _run_memory(*recurrent.memory_update(gates, inputs, jnp), count)
        outputs = head[-1](recurrent.encode_states(head, jnp.hstack([inputs, units]), jnp))
        legal = steps.legal if steps.legal.shape[1] else None
        choices = recurrent.choices(space, outputs, steps.past, context.constants, legal, jnp)
        fits = _log_likelihood(space, choices, steps, context.constants)
        outputs = memoryless[-1](features)
        plain_fits = log_likelihood(space, outputs, steps.actions, steps.legal, context.balanced)
        total = jnp.where(steps.weights > 0, steps.weights * fits, 0)
        total += jnp.where(steps.weights > 0, steps.memoryless_weights * plain_fits, 0)
        return -total.sum() / steps.weights.sum()

    def with_extra_input(self) -> Self:
        return eqx.tree_at(lambda model: model.memoryless, self, self.memoryless.with_extra_input())

    def policies(self, data: Trajectories, constants: Any = ()) -> tuple[Policy, ...]:
        def network(style: int) -> Recurrent:
            layers, head = self.memoryless.merge_adapter(style), self.head.merge_adapter(style)
            gates = tuple(layer.merge_adapter(style) for layer in self.gates)
            return Recurrent(layers, gates, head, constants)

        return tuple(Policy.for_data(data, network(style)) for style in range(self.head.styles))


def _run_memory(rates: Array, targets: Array, sequences: int) -> Array:
    def step(units: Array, update: Any) -> tuple[Array, Array]:
        units = units + update[0] * (update[1] - units)
        return units, units

    updates = [x.reshape(sequences, -1, x.shape[1]).swapaxes(0, 1) for x in (rates, targets)]
    _, units = jax.lax.scan(step, jnp.zeros_like(updates[0][0]), updates)
    return units.swapaxes(0, 1).reshape(rates.shape)


def _log_likelihood(space: Head, choices: list[Choice], steps: SequenceBatch, rest: Array) -> Array:
    total = jnp.zeros(len(steps.actions))
    for i, choice in enumerate(choices):
        option = value = jnp.asarray(steps.actions[:, i])
        if i in space.continuous:
            keeps = (steps.past.held[:, i] > 0) & (abs(value - steps.past.last[:, i]) < SAME)
            option = jnp.where(keeps, KEEP, jnp.where(abs(value - rest[i]) < SAME, REST, NEW))
            bounds = [bound[list(space.continuous).index(i)] for bound in space.bounds]
            gaussian = choice.mean[:, 0], choice.log_std[:, 0]
            density = censored_log_density(value, *gaussian, bounds, jnp, jax.scipy.special)
            total += jnp.where(option == NEW, density, 0)
        chosen = option[:, None] == jnp.arange(choice.logits.shape[1])
        total += jnp.where(chosen, jax.nn.log_softmax(choice.logits), 0).sum(1)
    return total
