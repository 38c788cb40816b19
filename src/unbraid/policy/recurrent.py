"""A policy with memory, which knows its last action and for how long it has held it.

Each action column has *options*. Those of a discrete column are its values. Those of a continuous
column are to keep the last value, to return to the resting value, or to take a new value.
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


class Past(NamedTuple):
    """What the policy knows about its own actions. Both have a column for each action column."""

    last: Any
    held: Any  # For how many steps `last` has been held. It is 0 at the start of an episode.

    def repeats(self, space: Head, xp: ModuleType) -> list[Any]:
        """Returns a row of flags for each column, with a 1 for the option that repeats `last`."""
        started, flags = xp.minimum(self.held[:, :1], 1), []
        for i, size in enumerate(option_counts(space)):
            option = self.last[:, i : i + 1] if i in space.discrete else 0 * started + KEEP
            flags.append(one_hot(option, size, xp) * started)
        return flags

    def features(self, space: Head, xp: ModuleType) -> Any:
        values = [
            flags if i in space.discrete else self.last[:, i : i + 1]
            for i, flags in enumerate(self.repeats(space, xp))
        ]
        brevity = xp.minimum(self.held, 1) / xp.maximum(self.held, 1)
        return xp.concatenate([*values, 2 * brevity, xp.log(1 + self.held) / 2], 1)


class Choice(NamedTuple):
    """The distribution of one action column. Only a continuous one has a Gaussian."""

    logits: Any
    mean: Any = None
    log_std: Any = None


def option_counts(space: Head) -> list[int]:
    sizes = dict(zip(space.discrete, space.output_sizes[2:], strict=True))
    return [sizes.get(i, 3) for i in range(len(space.continuous) + len(sizes))]


def head_size(space: Head) -> int:
    """Each column has its options' logits and a bonus for repeating, and perhaps a Gaussian."""
    return sum(option_counts(space)) + len(space.discrete) + 3 * len(space.continuous)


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


def choices(
    space: Head, outputs: Any, past: Past, rest: Any, legal: Any, xp: ModuleType
) -> list[Choice]:
    """Splits the head's outputs by column. `legal` is a flag for each discrete logit, or None."""
    result, start, first_flag = [], 0, 0
    columns = zip(option_counts(space), past.repeats(space, xp), strict=True)
    for i, (size, repeats) in enumerate(columns):
        logits = outputs[:, start : (start := start + size)]
        logits = logits + repeats * outputs[:, start : (start := start + 1)]
        if i in space.discrete:
            if legal is not None:
                flags = legal[:, first_flag : (first_flag := first_flag + size)]
                logits = xp.where(flags, logits, ILLEGAL)
            result.append(Choice(logits))
            continue
        started, last = repeats[:, KEEP : KEEP + 1], past.last[:, i : i + 1]
        at_rest = started * (xp.abs(last - rest[i]) < SAME).astype("f")
        impossible = xp.concatenate([1 - started, at_rest, 0 * started], 1) > 0.5
        mean, raw_std = (outputs[:, start : (start := start + 1)] for _ in range(2))
        result.append(
            Choice(xp.where(impossible, ILLEGAL, logits), mean, log_std_from(raw_std, xp))
        )
    return result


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
        past, head = Past(last, held), linears(self.head)
        features = encode_states(linears(self.layers), states, xp)
        inputs = xp.concatenate([features, past.features(space, xp)], 1)
        rate, target = memory_update(linears(self.gates), inputs, xp)
        units = units + rate * (target - units)
        outputs = head[-1](encode_states(head, xp.concatenate([inputs, units], 1), xp))

        draws, actions, patiences, start = exponential_from_normal(noise, xp), [], [], 0
        columns = choices(space, outputs, past, self.rest, legal, xp), past.repeats(space, xp)
        for i, (choice, repeats, size) in enumerate(
            zip(*columns, option_counts(space), strict=True)
        ):
            gumbel = -xp.log(draws[:, start : (start := start + size)])
            new_patience = draws[:, start : (start := start + 1)]
            column = slice(i, i + 1)
            logits = choice.logits - choice.logits.max(1, keepdims=True)
            odds = xp.exp(logits)
            chance = (odds * repeats).sum(1, keepdims=True) / odds.sum(1, keepdims=True)
            left = patience[:, column] + xp.log(chance + 1e-30)
            # The last option is chosen again only if no other is legal.
            scores = logits + gumbel - 1e6 * repeats
            action = scores.argmax(1, keepdims=True).astype("f")
            if i in space.continuous:
                spec, normal = space.continuous[i], noise[:, start : (start := start + 2) - 1]
                new = choice.mean + xp.exp(choice.log_std) * normal
                new = new.clip(*spec.scaled([spec.low, spec.high]))
                action = xp.where(action > REST + 0.5, new, self.rest[i])
            actions.append(xp.where(left > 0, last[:, column], action))
            patiences.append(xp.where(left > 0, left, new_patience))
        encoded = xp.concatenate(actions, 1)
        held = xp.minimum(1 + held * (xp.abs(encoded - last) < SAME).astype("f"), MAX_HOLD)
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
        return layer_tensors(self.layers) | tensors | {"rest": self.rest}

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "Recurrent":
        layers, gates, head = (restore_layers(tensors, name) for name in ("", "gates/", "head/"))
        return cls(layers, gates, head, tensors["rest"])
