"""The policy of BCQ and BEAR: it proposes several actions, and takes the one with the highest Q."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy import onnx_numpy
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.network import Mask, Network, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value

LATENT_LIMIT = 0.5
BLOCK_STATES = 64  # Each state becomes a row for each candidate, so a whole log would fill memory.


def decode(decoder: Layers, states: Any, noise: Any, xp: ModuleType) -> Any:
    """Returns a VAE's samples before their tanh, given standard normal `noise`."""
    return _apply(decoder, [states, noise.clip(-LATENT_LIMIT, LATENT_LIMIT)], xp)


def perturb(layers: Layers, limit: float, states: Any, actions: Any, xp: ModuleType) -> Any:
    return (actions + limit * xp.tanh(_apply(layers, [states, actions], xp))).clip(-1, 1)


def _apply(layers: Layers, parts: list[Any], xp: ModuleType) -> Any:
    rows = xp.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
    if xp is onnx_numpy:
        return onnx_numpy.Array(rows.graph, rows.graph.network(layers, rows.value))
    return apply_layers(layers, rows, xp)


@dataclass(frozen=True, eq=False)
class BestCandidate(Network):
    """Its networks take and give actions that are scaled so that the recorded range is ±1."""

    class Description(Struct, frozen=True, tag="best-candidate", tag_field="kind"):
        max_perturbation: float | None

    noise: np.ndarray  # A row for each candidate. It is fixed, so greedy actions are repeatable.
    proposer: Layers  # A VAE's decoder if there is a perturbation, and otherwise a Gaussian actor.
    critic: Layers
    perturbation: Layers = ()
    max_perturbation: float | None = None

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        actions = np.empty((len(states), len(space.columns)), np.float32)
        for start in range(0, len(states), BLOCK_STATES):
            block = states[start : start + BLOCK_STATES]
            noise = np.tile(self.noise, (len(block), 1))
            if rng is not None:
                noise = rng.standard_normal(noise.shape, np.float32)
            candidates, q = self._candidates(block.repeat(len(self.noise), 0), noise, np)
            best = q.reshape(len(block), -1).argmax(1) + len(self.noise) * np.arange(len(block))
            actions[start : start + BLOCK_STATES] = candidates[best]
        return space.from_unit(actions)

    def _candidates(self, states: Any, noise: Any, xp: ModuleType) -> tuple[Any, Any]:
        """Returns an action and its Q for each row."""
        if self.max_perturbation is None:
            outputs, width = _apply(self.proposer, [states], xp), self.noise.shape[1]
            actions = xp.tanh(outputs[:, :width] + xp.exp(outputs[:, width:]) * noise)
        else:
            actions = xp.tanh(decode(self.proposer, states, noise, xp))
            actions = perturb(self.perturbation, self.max_perturbation, states, actions, xp)
        return actions, _apply(self.critic, [states, actions], xp)

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        """The graph is always greedy."""
        (count, noise_size), width = self.noise.shape, len(space.columns)
        state_size = len(self.critic[0][0]) - width
        repeated = graph.columns(graph.reshape(states, 1, state_size), [0] * count)
        noise = graph("Add", graph.zeros(states, self.noise.size), self.noise.ravel())
        candidates, q = self._candidates(
            onnx_numpy.Array(graph, graph.reshape(repeated, state_size)),
            onnx_numpy.Array(graph, graph.reshape(noise, noise_size)),
            onnx_numpy,
        )
        best = graph("ArgMax", graph.reshape(q.value, count), axis=1)
        weights = graph.to_float(graph("Equal", best, graph.ints(range(count))))
        candidates = graph.reshape(candidates.value, count, width)
        weighted = graph("Mul", candidates, graph.reshape(weights, count, 1))
        unit, (low, high) = graph("ReduceSum", weighted, graph.ints([1]), keepdims=0), space.bounds
        action = graph("Add", graph("Mul", unit, (high - low) / 2), (low + high) / 2)
        return OnnxOutputs(action, action)

    def description(self) -> Description:
        return self.Description(self.max_perturbation)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = layer_tensors(self.proposer) | layer_tensors(self.critic, "critic/")
        return tensors | layer_tensors(self.perturbation, "perturbation/") | {"noise": self.noise}

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "BestCandidate":
        limit = description.max_perturbation
        perturbation = () if limit is None else restore_layers(tensors, "perturbation/")
        critic = restore_layers(tensors, "critic/")
        return cls(tensors["noise"], restore_layers(tensors), critic, perturbation, limit)
