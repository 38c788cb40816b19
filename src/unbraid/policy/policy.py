"""A trained policy. It acts in NumPy, so a deployed bot neither imports JAX nor compiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from unbraid.data.normaliser import Normaliser
from unbraid.data.spaces import ActionSpace, ObservationSpace
from unbraid.policy.head import choose
from unbraid.policy.masks import encode_mask

Seed = int | np.random.Generator | None


class PolicyDescription(Struct, frozen=True, tag="relu-mlp", tag_field="kind"):
    layers: int


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Observations in, actions out, both in the units and ids of the logs."""

    observation_space: ObservationSpace
    normaliser: Normaliser
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]
    action_space: ActionSpace

    def act(
        self,
        observation: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        sample: bool = False,
        seed: Seed = None,
    ) -> Any:
        """The action for one observation, or an array of them for a batch.

        Args:
            mask: for discrete actions, a flag per id that is true where it is legal.
            sample: draw from the policy, where the default is its likeliest action.
            seed: makes the draw repeatable; a number or a NumPy generator.
        """
        rows, batched = self.observation_space.encode(observation)
        legal = None if mask is None else encode_mask(self.action_space, mask, len(rows))
        rng = np.random.default_rng(seed) if sample else None
        encoded = choose(self.action_space, self.outputs(rows), legal, rng)
        actions = self.action_space.decode(encoded)
        return actions if batched else actions[0]

    def player(self, *, sample: bool = False, seed: Seed = None) -> "Player":
        """An object that plays one episode after another, and keeps what lasts between steps."""
        return Player(self, sample, np.random.default_rng(seed))

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        hidden = self.normaliser(rows)
        for weight, bias in self.layers[:-1]:
            hidden = np.maximum(hidden @ weight + bias, 0)
        weight, bias = self.layers[-1]
        return hidden @ weight + bias

    def __repr__(self) -> str:
        return f"Policy({self.observation_space.describe()} -> {self.action_space.describe()})"

    def description(self) -> PolicyDescription:
        return PolicyDescription(len(self.layers))

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = {"normaliser/mean": self.normaliser.mean, "normaliser/gain": self.normaliser.gain}
        for index, (weight, bias) in enumerate(self.layers):
            tensors |= {f"layer{index}/weight": weight, f"layer{index}/bias": bias}
        return tensors

    @classmethod
    def restore(
        cls,
        description: PolicyDescription,
        tensors: Mapping[str, np.ndarray],
        observation_space: ObservationSpace,
        action_space: ActionSpace,
    ) -> "Policy":
        layers = tuple(
            (tensors[f"layer{index}/weight"], tensors[f"layer{index}/bias"])
            for index in range(description.layers)
        )
        normaliser = Normaliser(tensors["normaliser/mean"], tensors["normaliser/gain"])
        return cls(observation_space, normaliser, layers, action_space)


class Player:
    """Plays episodes with a policy: call `reset` before each, and `act` at every step."""

    def __init__(self, policy: Policy, sample: bool, rng: np.random.Generator) -> None:
        self._policy, self._sample, self._rng = policy, sample, rng

    def reset(self) -> None:
        """Forgets the last episode. Its stream of random draws goes on."""

    def act(self, observation: ArrayLike, *, mask: ArrayLike | None = None) -> Any:
        return self._policy.act(observation, mask=mask, sample=self._sample, seed=self._rng)
