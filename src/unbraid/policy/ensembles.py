"""Policies that combine the styles' policies: blends, and the `switch` policy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from statistics import NormalDist
from typing import Any

import numpy as np
from msgspec import Struct

from unbraid.errors import InputError
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.layers import Layers, apply_layers, layer_tensors, restore_layers
from unbraid.policy.network import Mask, Random
from unbraid.policy.policy import Policy
from unbraid.policy.support import credible_styles

SELECTOR_MEMORY = 2


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Policy):
    """Each member keeps its own normaliser, because that includes its image encoder."""

    members: tuple[Policy, ...]

    def _act_as(self, chosen: np.ndarray, rows: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        actions = np.empty((len(rows), len(self.action_space.columns)), np.float32)
        for member, selected, mask in self._divide(chosen, legal):
            actions[selected] = member.act_encoded(rows[selected], mask, rng)
        return actions

    def _step_as(
        self, chosen: np.ndarray, rows: np.ndarray, memory: np.ndarray, legal: Mask, rng: Random
    ) -> tuple[np.ndarray, np.ndarray]:
        """The members share one memory, so each continues the hold or the chunk of another."""
        actions = np.empty((len(rows), len(self.action_space.columns)), np.float32)
        updated = np.empty_like(memory)
        for member, selected, mask in self._divide(chosen, legal):
            stepped = member.step(rows[selected], memory[selected], mask, rng)
            actions[selected], updated[selected] = stepped
        return actions, updated

    def _divide(self, chosen: np.ndarray, legal: Mask) -> Iterator[tuple[Policy, np.ndarray, Mask]]:
        for member in np.unique(chosen):
            selected = chosen == member
            mask = legal if legal is None or len(legal) == 1 else legal[selected]
            yield self.members[member], selected, mask


@dataclass(frozen=True, eq=False, repr=False)
class Blend(Ensemble):
    """A mixture. Acting greedily, it takes the most likely action id and the mean value."""

    weights: np.ndarray

    @classmethod
    def of(cls, policies: Sequence[Policy], given: Any) -> "Blend":
        weights = _blend_weights(given, len(policies))
        members = tuple(policies[style] for style in np.flatnonzero(weights).tolist())
        first = members[0]
        spaces = first.observation_space, first.normaliser, first.network, first.action_space
        return cls(*spaces, members, weights[weights > 0])

    @property
    def noise_size(self) -> int:
        """The first number picks the member that acts."""
        return self.network.noise_size + self.samples

    @property
    def thresholds(self) -> np.ndarray:
        """The picked member's index is the number of these that the noise exceeds."""
        totals = self.weights.cumsum()[:-1].clip(1e-12, 1 - 1e-12)
        return np.array(list(map(NormalDist().inv_cdf, totals)), np.float32)

    def step(
        self, rows: np.ndarray, memory: np.ndarray, legal: Mask = None, rng: Random = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.samples or rng is None:
            return self.act_encoded(rows, legal, rng), memory
        chosen = np.searchsorted(self.thresholds, rng.standard_normal(len(rows)))
        return self._step_as(chosen, rows, memory, legal, rng)

    def act_encoded(self, rows: np.ndarray, legal: Mask = None, rng: Random = None) -> np.ndarray:
        space = self.action_space
        if rng is not None:
            sampled = rng.choice(len(self.members), len(rows), p=self.weights)
            return self._act_as(sampled, rows, legal, rng)
        outputs = zip(*(self._outputs(member, rows, legal) for member in self.members), strict=True)
        means, *discrete = (np.tensordot(self.weights, output, 1) for output in outputs)
        actions = np.empty((len(rows), len(space.columns)), np.float32)
        actions[:, list(space.continuous)] = means
        for column, probabilities in zip(space.discrete, discrete, strict=True):
            actions[:, column] = probabilities.argmax(1)
        return actions

    def _outputs(self, member: Policy, rows: np.ndarray, legal: Mask) -> list[np.ndarray]:
        """Returns a member's continuous values, and the probabilities of each discrete column."""
        space = self.action_space
        if not space.discrete:
            return [member.act_encoded(rows).clip(*space.bounds)]
        outputs = member.network.distribution(member.normaliser(rows))
        mean, _, logits = split_outputs(space, masked(space, outputs, legal))
        odds = [np.exp(scores - scores.max(1, keepdims=True)) for scores in logits]
        probabilities = (values / values.sum(1, keepdims=True) for values in odds)
        return [mean.clip(*space.bounds) if space.continuous else mean, *probabilities]


class Hysteresis(Struct, frozen=True):
    credibility: float  # See `credible_styles`.
    hold: int  # A selected style is kept for at least this many steps.
    margin: float  # After that, it is kept while it is credible and this close to the best value.


@dataclass(frozen=True, eq=False)
class StyleSelector:
    """Picks the credible style with the highest value."""

    hysteresis: Hysteresis
    classifier: Layers
    values: Layers

    def select(self, states: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """Returns the next memory. Each row is a style and the steps since it was selected."""
        hysteresis, (style, age) = self.hysteresis, memory.T
        credible = credible_styles(apply_layers(self.classifier, states), hysteresis.credibility)
        values = np.where(credible, apply_layers(self.values, states), -np.inf)
        current = values[np.arange(len(states)), style.astype(int)]
        is_close = current >= values.max(1) - hysteresis.margin
        stays = (age > 0) & ((age < hysteresis.hold) | is_close)
        columns = np.where(stays, style, values.argmax(1)), np.where(stays, age + 1, 1)
        return np.column_stack(columns).astype(np.float32)

    def tensors(self) -> dict[str, np.ndarray]:
        return layer_tensors(self.classifier, "classifier/") | layer_tensors(self.values, "values/")

    @classmethod
    def restore(cls, hysteresis: Hysteresis, tensors: Mapping[str, np.ndarray]) -> "StyleSelector":
        classifier, values = (restore_layers(tensors, name) for name in ("classifier/", "values/"))
        return cls(hysteresis, classifier, values)


@dataclass(frozen=True, eq=False, repr=False)
class Switch(Ensemble):
    """Follows the style that its selector picks. With a memory of zeros, it selects afresh."""

    selector: StyleSelector

    @property
    def memory_size(self) -> int:
        return SELECTOR_MEMORY + self.network.memory_size

    def step(
        self, rows: np.ndarray, memory: np.ndarray, legal: Mask = None, rng: Random = None
    ) -> tuple[np.ndarray, np.ndarray]:
        own, shared = np.hsplit(memory, [SELECTOR_MEMORY])
        own = self.selector.select(self.normaliser(rows), own)
        actions, shared = self._step_as(own[:, 0].astype(int), rows, shared, legal, rng)
        return actions, np.hstack([own, shared])

    def act_encoded(self, rows: np.ndarray, legal: Mask = None, rng: Random = None) -> np.ndarray:
        own = self.selector.select(self.normaliser(rows), np.zeros((len(rows), SELECTOR_MEMORY)))
        return self._act_as(own[:, 0].astype(int), rows, legal, rng)


def _blend_weights(given: Any, count: int) -> np.ndarray:
    example = "such as {0: 0.7, 1: 0.3}"
    if not isinstance(given, Mapping):
        raise InputError(f"A blend needs a weight for each of its styles, {example}.")
    weights = np.zeros(count)
    for style, weight in given.items():
        if not isinstance(style, Integral) or not 0 <= int(style) < count:
            raise InputError(f"There is no style {style!r}. Choose numbers from 0 to {count - 1}.")
        if not isinstance(weight, Real) or not 0 <= float(weight) < 1e300:
            raise InputError(f"The weight of style {style} must be 0 or more, not {weight!r}.")
        weights[int(style)] = float(weight)
    if not weights.any():
        raise InputError(f"A blend needs a weight above 0, {example}.")
    return weights / weights.sum()
