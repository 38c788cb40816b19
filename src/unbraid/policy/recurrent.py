"""A policy with memory, which knows its last action and for how long it has held it.

Each action column has *options*. Those of a discrete column are its values. Those of a continuous
column are to keep the last value, to return to the resting value, or to take a new value. The
columns are sampled in order, and each sees the *outcomes* of those before it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy.head import ILLEGAL, Head, log_std_from, onnx_head, select_actions
from unbraid.policy.layers import (
    Layers,
    Linears,
    apply_layers,
    layer_tensors,
    linears,
    restore_layers,
)
from unbraid.policy.network import Mask, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.stateful import StatefulNetwork, exponential_from_normal, one_hot

KEEP, REST, NEW = range(3)
MAX_HOLD = 64  # Longer holds count as this long.
SAME = 1e-6  # Encoded values that are this close count as equal.
# The memory must settle within a training sequence, or it would drift in longer episodes.
MIN_UPDATE = 1 / 24
OUTCOME_GAIN = 6  # Columns that always change together need large logits, which are slow to learn.


class Column(NamedTuple):
    """Where an action column's numbers are, in the rows that have some for every column."""

    index: int  # type: ignore[assignment]
    options: int
    outputs: slice  # The options' logits, a bonus for repeating, and any Gaussian.
    outcome: slice
    flags: slice | None  # Its part of a mask. None if the column is continuous.

    @property
    def own(self) -> slice:
        return slice(self.index, self.index + 1)


def columns_of(space: Head) -> list[Column]:
    sizes = dict(zip(space.discrete, space.output_sizes[2:], strict=True))
    columns, output, outcome, flag = [], 0, 0, 0
    for i in range(len(space.continuous) + len(sizes)):
        options = sizes.get(i, 3)
        outputs = slice(output, output := output + options + (1 if i in sizes else 3))
        outcomes = slice(outcome, outcome := outcome + options + (i in sizes))
        flags = slice(flag, flag := flag + options) if i in sizes else None
        columns.append(Column(i, options, outputs, outcomes, flags))
    return columns


class Past(NamedTuple):
    """What the policy knows about its own actions. Both have a column for each action column."""

    last: Any
    held: Any  # For how many steps `last` has been held. It is 0 at the start of an episode.

    def repeats(self, columns: list[Column], xp: ModuleType) -> list[Any]:
        """Returns a row of flags for each column, with a 1 for the option that repeats `last`."""
        started = xp.minimum(self.held[:, :1], 1)
        keeps = started * (np.arange(3) == KEEP).astype("f")
        return [
            started * one_hot(self.last[:, x.own], x.options, xp) if x.flags else keeps
            for x in columns
        ]

    def features(self, columns: list[Column], repeats: list[Any], xp: ModuleType) -> Any:
        values = [repeats[x.index] if x.flags else self.last[:, x.own] for x in columns]
        brevity = xp.minimum(self.held, 1) / xp.maximum(self.held, 1)
        return xp.concatenate([*values, 2 * brevity, xp.log(1 + self.held) / 2], 1)


class Choice(NamedTuple):
    """The distribution of one action column. Only a continuous one has a Gaussian."""

    logits: Any
    mean: Any = None
    log_std: Any = None


def encode_states(layers: Linears, states: Any, xp: ModuleType) -> Any:
    for layer in layers[:-1]:
        states = xp.maximum(layer(states), 0)
    return states


def memory_update(gates: Linears, inputs: Any, xp: ModuleType) -> tuple[Any, Any]:
    """Returns the rate at which the memory moves, and its target (minGRU; Feng et al., 2024).

    Neither depends on the memory, so training computes them for all steps at once.
    """
    rate = (1 + MIN_UPDATE + (1 - MIN_UPDATE) * xp.tanh(gates[0](inputs))) / 2
    return rate, gates[1](inputs)


def choice_of(
    column: Column, outputs: Any, repeats: Any, at_rest: Any, legal: Any, xp: ModuleType
) -> Choice:
    """`repeats` is the column's own. `at_rest` flags each last value that is the resting value."""
    own, size = outputs[:, column.outputs], column.options
    logits = own[:, :size] + repeats * own[:, size : size + 1]
    if column.flags:
        return Choice(
            logits if legal is None else xp.where(legal[:, column.flags], logits, ILLEGAL)
        )
    # There is nothing to keep at the start, and to return to rest from rest would be to keep it.
    started = repeats[:, KEEP : KEEP + 1]
    blocked = xp.concatenate([1 - started, started * at_rest[:, column.own], 0 * started], 1)
    mean, log_std = own[:, size + 1 : size + 2], log_std_from(own[:, size + 2 :], xp)
    return Choice(xp.where(blocked > 0.5, ILLEGAL, logits), mean, log_std)


def outcome_of(column: Column, action: Any, last: Any, rest: Any, xp: ModuleType) -> Any:
    """Describes what a column did: whether it changed, and its new value."""
    if column.flags:
        values = [one_hot(action, column.options, xp)]
    else:
        values = [equal(action, rest[column.index], xp), action / OUTCOME_GAIN]
    return OUTCOME_GAIN * xp.concatenate([1 - equal(action, last[:, column.own], xp), *values], 1)


def equal(first: Any, second: Any, xp: ModuleType) -> Any:
    return (xp.abs(first - second) < SAME).astype("f")


@dataclass(frozen=True, eq=False)
class Recurrent(StatefulNetwork):
    """The memory is the `Past`, each column's patience, and the recurrent units.

    A hold lasts until the sum of its hazards, `−log P(repeat)`, exceeds a patience that is drawn
    from an exponential distribution when it starts. That equals sampling at every step. Without
    noise a hold gets its median length, whereas the most likely action would repeat for ever.
    """

    class Description(Struct, frozen=True, tag="recurrent", tag_field="kind"):
        pass

    layers: Layers  # An MLP policy without memory, for `act`. The rest uses its last hidden layer.
    gates: Layers
    head: Layers
    coupling: np.ndarray  # Maps the columns' outcomes to the outputs of the columns after them.
    rest: np.ndarray  # The most common value of each action column.

    @property
    def noise_size(self) -> int:
        """The noise has the layout of the head's outputs. A standard deviation's is unused."""
        return len(self.head[-1][1])

    @property
    def memory_size(self) -> int:
        return 3 * len(self.rest) + len(self.gates[0][1])

    def play(
        self, space: ActionSpace, states: Any, memory: Any, legal: Any, noise: Any, xp: ModuleType
    ) -> tuple[Any, Any]:
        width = len(self.rest)
        edges = pairwise([0, width, 2 * width, 3 * width, self.memory_size])
        last, held, patience, units = (memory[:, start:stop] for start, stop in edges)
        past, head, columns = Past(last, held), linears(self.head), columns_of(space)
        features, repeats = (
            encode_states(linears(self.layers), states, xp),
            past.repeats(columns, xp),
        )
        inputs = xp.concatenate([features, past.features(columns, repeats, xp)], 1)
        rate, target = memory_update(linears(self.gates), inputs, xp)
        units = units + rate * (target - units)
        outputs = head[-1](encode_states(head, xp.concatenate([inputs, units], 1), xp))

        draws, at_rest = exponential_from_normal(noise, xp), equal(last, self.rest, xp)
        specs, actions, patiences = space.continuous, [], []
        for column, repeat in zip(columns, repeats, strict=True):
            choice = choice_of(column, outputs, repeat, at_rest, legal, xp)
            first, bonus = column.outputs.start, column.outputs.start + column.options
            logits = choice.logits - choice.logits.max(1, keepdims=True)
            odds = xp.exp(logits)
            chance = (odds * repeat).sum(1, keepdims=True) / odds.sum(1, keepdims=True)
            left = patience[:, column.own] + xp.log(chance + 1e-30)
            # The last option is chosen again only if no other is legal.
            scores = logits - xp.log(draws[:, first:bonus]) - 1e6 * repeat
            action = scores.argmax(1, keepdims=True).astype("f")
            if spec := specs.get(column.index):
                new = choice.mean + xp.exp(choice.log_std) * noise[:, bonus + 1 : bonus + 2]
                low, high = spec.scaled([spec.low, spec.high])
                new = xp.minimum(xp.maximum(new, low), high)
                action = xp.where(action > REST + 0.5, new, self.rest[column.index])
            keeps = left > 0
            actions.append(action := xp.where(keeps, last[:, column.own], action))
            patiences.append(xp.where(keeps, left, draws[:, bonus : bonus + 1]))
            if column is not columns[-1]:
                outcome = outcome_of(column, action, last, self.rest, xp)
                outputs = outputs + outcome @ self.coupling[column.outcome]
        encoded = xp.concatenate(actions, 1)
        held = xp.minimum(1 + held * equal(encoded, last, xp), MAX_HOLD)
        return encoded, xp.concatenate([encoded, held, *patiences, units], 1)

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        return select_actions(space, self.distribution(states), legal, rng)

    def distribution(self, states: np.ndarray) -> np.ndarray:
        return apply_layers(self.layers, states)

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        return onnx_head(graph, space, graph.network(self.layers, states), sample)

    def description(self) -> Description:
        return self.Description()

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = layer_tensors(self.gates, "gates/") | layer_tensors(self.head, "head/")
        return layer_tensors(self.layers) | tensors | {"coupling": self.coupling, "rest": self.rest}

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "Recurrent":
        layers, gates, head = (restore_layers(tensors, name) for name in ("", "gates/", "head/"))
        return cls(layers, gates, head, tensors["coupling"], tensors["rest"])
