"""The support: the union of the credible styles' highest-density regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace, Continuous
from unbraid.policy.head import ILLEGAL, split_outputs
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.onnx_graph import Graph, Value

MAX_SQUASHED = 0.999
UNBOUNDED = 1e9


class Region(Struct, frozen=True):
    threshold: float  # The maximum squared Mahalanobis distance.
    credibility: float  # See `credible_styles`.
    atanh: bool  # Whether the Gaussians model atanh(action), instead of being censored.


@dataclass(frozen=True)
class Coordinates:
    """Transforms encoded actions into the space that the Gaussians and the critics use."""

    actions: ActionSpace
    atanh: bool

    @cached_property
    def space(self) -> ActionSpace:
        if not self.atanh:
            return self.actions
        limits = UNBOUNDED * self.varies
        columns = (Continuous("", -limit, limit, 0.0, 1.0) for limit in limits.tolist())
        return ActionSpace(self.actions.shape, tuple(columns))

    @property
    def varies(self) -> np.ndarray:
        return np.less(*self.actions.bounds)

    def transform(self, encoded: np.ndarray) -> np.ndarray:
        if not self.atanh:
            return encoded
        return np.arctanh(self.actions.to_unit(encoded).clip(-MAX_SQUASHED, MAX_SQUASHED))

    def inverse(self, actions: np.ndarray) -> np.ndarray:
        return self.actions.from_unit(np.tanh(actions)) if self.atanh else actions


def z_scores(actions: Any, mean: Any, std: Any, space: ActionSpace) -> Any:
    """An action at a bound gets the smallest z-score of any value that is clipped to it."""
    low, high = space.bounds
    z = (actions - mean) / std
    z = np.where(actions >= high, np.maximum(z, 0), z)
    return np.where(actions <= low, np.minimum(z, 0), z)


def credible_styles(logits: np.ndarray, credibility: float) -> np.ndarray:
    """Flags styles with `p ≥ max p / credibility` (the lower-bound paper, appendix C.1)."""
    return logits >= logits.max(-1, keepdims=True) - np.log(credibility)


def onnx_credible_values(graph: Graph, logits: Value, values: Value, credibility: float) -> Value:
    """Replaces the values of the styles that are not credible by a very low number."""
    threshold = graph("Sub", graph("ReduceMax", logits, axes=[1]), np.log(credibility))
    return graph("Where", graph("Less", logits, threshold), ILLEGAL, values)


@dataclass(frozen=True, eq=False)
class Support:
    """Stage I of the lower-bound paper: a Gaussian policy for each style, and a classifier."""

    region: Region
    coordinates: Coordinates
    behaviours: tuple[Layers, ...]
    classifier: Layers

    def gaussians(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the means and the standard deviations, as [row, style, column]."""
        space = self.coordinates.space
        outputs = (split_outputs(space, apply_layers(layers, states)) for layers in self.behaviours)
        means, log_stds, _ = zip(*outputs, strict=True)
        return np.stack(means, 1), np.exp(np.stack(log_stds, 1))

    def credible(self, states: np.ndarray) -> np.ndarray:
        return credible_styles(apply_layers(self.classifier, states), self.region.credibility)

    def covers(self, states: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        """Flags the actions in the support. The rest are OOD (lower-bound paper, equation 1)."""
        actions = self.coordinates.transform(encoded)[:, None]
        z = z_scores(actions, *self.gaussians(states), self.coordinates.space)
        return (self.credible(states) & ((z**2).sum(-1) <= self.region.threshold)).any(1)

    def choose(self, states: np.ndarray, candidates: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Returns the candidate, [row, style, column], of the credible style with the top value."""
        chosen = np.where(self.credible(states), values, -np.inf).argmax(1)
        return candidates[np.arange(len(states)), chosen]

    def onnx_choose(
        self, graph: Graph, states: Value, candidates: Sequence[Value], values: Value
    ) -> Value:
        logits, styles = graph.network(self.classifier, states), len(candidates)
        values = onnx_credible_values(graph, logits, values, self.region.credibility)
        chosen = graph("Equal", graph("ArgMax", values, axis=1), graph.ints(range(styles)))
        weights = graph.reshape(graph.to_float(chosen), styles, 1)
        width = len(self.coordinates.space.columns)
        weighted = graph("Mul", graph.reshape(graph.concat(candidates), styles, width), weights)
        return graph("ReduceSum", weighted, graph.ints([1]), keepdims=0)

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = layer_tensors(self.classifier, "classifier/")
        for style, layers in enumerate(self.behaviours):
            tensors |= layer_tensors(layers, f"behaviour{style}/")
        return tensors

    @classmethod
    def restore(
        cls, region: Region, tensors: Mapping[str, np.ndarray], actions: ActionSpace
    ) -> "Support":
        classifier = restore_layers(tensors, "classifier/")
        styles = range(len(classifier[-1][1]))
        behaviours = tuple(restore_layers(tensors, f"behaviour{style}/") for style in styles)
        return cls(region, Coordinates(actions, region.atanh), behaviours, classifier)
