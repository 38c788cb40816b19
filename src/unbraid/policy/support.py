"""Where the styles have been: the highest-density regions of those credible in a state."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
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
    threshold: float  # Of the squared Mahalanobis distance.
    credibility: float  # A style is credible within this factor of the likeliest.
    atanh: bool  # The Gaussians are of atanh(action), where ours are censored at the bounds.


@dataclass(frozen=True)
class Coordinates:
    """The space in which the Gaussians and the critic see an encoded action."""

    actions: ActionSpace
    atanh: bool

    @cached_property
    def space(self) -> ActionSpace:
        if not self.atanh:
            return self.actions
        reaches = UNBOUNDED * np.less(*self.actions.bounds)
        columns = (Continuous("", -reach, reach, 0.0, 1.0) for reach in reaches.tolist())
        return ActionSpace(self.actions.shape, tuple(columns))

    def of(self, encoded: np.ndarray) -> np.ndarray:
        if not self.atanh:
            return encoded
        return np.arctanh(self.actions.to_unit(encoded).clip(-MAX_SQUASHED, MAX_SQUASHED))

    def encoded(self, actions: np.ndarray) -> np.ndarray:
        return self.actions.from_unit(np.tanh(actions)) if self.atanh else actions


def z_scores(actions: Any, mean: Any, std: Any, space: ActionSpace, xp: ModuleType = np) -> Any:
    """In deviations. An action at a bound stands for the nearest draw that is clipped to it."""
    low, high = space.bounds
    steps = (actions - mean) / std
    steps = xp.where(actions >= high, xp.maximum(steps, 0), steps)
    return xp.where(actions <= low, xp.minimum(steps, 0), steps)


def credible_styles(logits: np.ndarray, credibility: float) -> np.ndarray:
    return logits >= logits.max(-1, keepdims=True) - np.log(credibility)


def onnx_credible_values(graph: Graph, logits: Value, values: Value, credibility: float) -> Value:
    """`values`, with those of the styles that are not credible at a very low number."""
    threshold = graph("Sub", graph("ReduceMax", logits, axes=[1]), np.log(credibility))
    return graph("Where", graph("Less", logits, threshold), ILLEGAL, values)


@dataclass(frozen=True, eq=False)
class Support:
    """Its methods take standardised observations."""

    region: Region
    coordinates: Coordinates
    behaviours: tuple[Layers, ...]
    classifier: Layers

    def gaussians(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and deviations, [row, style, column]."""
        outputs = (apply_layers(layers, states) for layers in self.behaviours)
        means, logs, _ = zip(
            *(split_outputs(self.coordinates.space, each) for each in outputs), strict=True
        )
        return np.stack(means, 1), np.exp(np.stack(logs, 1))

    def credible(self, states: np.ndarray) -> np.ndarray:
        return credible_styles(apply_layers(self.classifier, states), self.region.credibility)

    def covers(self, states: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        actions = self.coordinates.of(encoded)[:, None]
        steps = z_scores(actions, *self.gaussians(states), self.coordinates.space)
        return (self.credible(states) & ((steps**2).sum(-1) <= self.region.threshold)).any(1)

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
