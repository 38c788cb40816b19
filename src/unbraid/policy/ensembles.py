"""Policies that are made of the styles' own: a blend of them, and one that changes between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from unbraid.errors import InputError
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.network import Mask, Random
from unbraid.policy.policy import Policy
from unbraid.policy.style_selector import StyleSelector


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Policy):
    """Each member keeps its own normaliser, which on images is its own encoder."""

    members: tuple[Policy, ...]

    def _played_by(
        self, chosen: np.ndarray, rows: np.ndarray, legal: Mask, rng: Random
    ) -> np.ndarray:
        actions = np.empty((len(rows), len(self.action_space.columns)), np.float32)
        for member in np.unique(chosen):
            own = chosen == member
            flags = legal if legal is None or len(legal) == 1 else legal[own]
            actions[own] = self.members[member].encoded(rows[own], flags, rng)
        return actions


@dataclass(frozen=True, eq=False, repr=False)
class Blend(Ensemble):
    """The mixture of its members. Undrawn, it takes the likeliest choice and the mean amount."""

    weights: np.ndarray

    @classmethod
    def of(cls, policies: Sequence[Policy], given: Any) -> "Blend":
        weights = _shares(given, len(policies))
        members = tuple(policies[style] for style in np.flatnonzero(weights).tolist())
        first = members[0]
        spaces = first.observation_space, first.normaliser, first.network, first.action_space
        return cls(*spaces, members, weights[weights > 0])

    def step(
        self, rows: np.ndarray, memory: np.ndarray, legal: Mask = None, rng: Random = None
    ) -> tuple[np.ndarray, np.ndarray]:
        space = self.action_space
        if rng is not None:
            drawn = rng.choice(len(self.members), len(rows), p=self.weights)
            return self._played_by(drawn, rows, legal, rng), memory
        parts = (self._parts(member, rows, legal) for member in self.members)
        amounts, *choices = (
            np.tensordot(self.weights, each, 1) for each in zip(*parts, strict=True)
        )
        actions = np.empty((len(rows), len(space.columns)), np.float32)
        actions[:, list(space.continuous)] = amounts
        for at, own in zip(space.discrete, choices, strict=True):
            actions[:, at] = own.argmax(1)
        return actions, memory

    def _parts(self, member: Policy, rows: np.ndarray, legal: Mask) -> list[np.ndarray]:
        """Its amounts, and each choice's probabilities."""
        space = self.action_space
        if not space.discrete:
            return [member.encoded(rows).clip(*space.bounds)]
        outputs = member.network.distribution(member.normaliser(rows))
        mean, _, logits = split_outputs(space, masked(space, outputs, legal))
        odds = [np.exp(scores - scores.max(1, keepdims=True)) for scores in logits]
        probabilities = (values / values.sum(1, keepdims=True) for values in odds)
        return [mean.clip(*space.bounds) if space.continuous else mean, *probabilities]


@dataclass(frozen=True, eq=False, repr=False)
class Switch(Ensemble):
    """Plays the style that its chooser names. Without a memory, it chooses afresh."""

    selector: StyleSelector

    @property
    def memory_size(self) -> int:
        return 2

    def step(
        self, rows: np.ndarray, memory: np.ndarray, legal: Mask = None, rng: Random = None
    ) -> tuple[np.ndarray, np.ndarray]:
        memory = self.selector.chosen(self.normaliser(rows), memory)
        return self._played_by(memory[:, 0].astype(int), rows, legal, rng), memory


def _shares(given: Any, count: int) -> np.ndarray:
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
