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
from unbraid.policy.recurrent import KEEP, NEW, REST, SAME, Column, Past, Recurrent


class RecurrentPolicy(PolicyModel):
    memoryless: StyledMLP
    gates: tuple[AdaptedLinear, ...]
    head: StyledMLP
    coupling: Array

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
        columns, blank = recurrent.columns_of(space), Past(*np.zeros((2, 1, len(space.columns))))
        inputs = sizes[-2] + blank.features(columns, blank.repeats(columns, np), np).shape[1]
        units = widths[-1] // 4
        gates = tuple(AdaptedLinear.create(inputs, units, 1.0, styles, 0, rng) for _ in range(2))
        head_sizes = inputs + units, widths[-1], columns[-1].outputs.stop
        memoryless, head = (StyledMLP.create(x, styles, rank, rng) for x in (sizes, head_sizes))
        return cls(memoryless, gates, head, jax.device_put(0 * _later_outputs(columns)))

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
        columns = recurrent.columns_of(space)
        repeats = steps.past.repeats(columns, jnp)
        inputs = jnp.hstack([features, steps.past.features(columns, repeats, jnp)])
        units = _run_memory(*recurrent.memory_update(gates, inputs, jnp), count)
        outputs = head[-1](recurrent.encode_states(head, jnp.hstack([inputs, units]), jnp))
        if outcomes := [
            recurrent.outcome_of(
                x, steps.actions[:, x.own], steps.past.last, context.constants, jnp
            )
            for x in columns[:-1]
        ]:
            outputs += jnp.hstack(outcomes) @ (self.coupling * _later_outputs(columns))
        fits = _log_likelihood(space, outputs, repeats, steps, context.constants)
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
            return Recurrent(layers, gates, head, np.array(self.coupling), constants)

        return tuple(Policy.for_data(data, network(style)) for style in range(self.head.styles))


def _run_memory(rates: Array, targets: Array, sequences: int) -> Array:
    def step(units: Array, update: Any) -> tuple[Array, Array]:
        units = units + update[0] * (update[1] - units)
        return units, units

    updates = [x.reshape(sequences, -1, x.shape[1]).swapaxes(0, 1) for x in (rates, targets)]
    _, units = jax.lax.scan(step, jnp.zeros_like(updates[0][0]), updates)
    return units.swapaxes(0, 1).reshape(rates.shape)


def _later_outputs(columns: list[Column]) -> np.ndarray:
    """Flags the weights from each column's outcome to the outputs of the columns after it."""
    flags = np.zeros((columns[-1].outcome.start, columns[-1].outputs.stop), np.float32)
    for column in columns[:-1]:
        flags[column.outcome, column.outputs.stop :] = 1
    return flags


def _log_likelihood(
    space: Head, outputs: Array, repeats: list[Array], steps: SequenceBatch, rest: Array
) -> Array:
    total, legal = jnp.zeros(len(outputs)), steps.legal if steps.legal.shape[1] else None
    at_rest = recurrent.equal(steps.past.last, rest, jnp)
    for i, column in enumerate(recurrent.columns_of(space)):
        choice = recurrent.choice_of(column, outputs, repeats[i], at_rest, legal, jnp)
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
