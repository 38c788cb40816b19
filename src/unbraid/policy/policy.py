"""A trained policy. It acts in NumPy, so a deployed bot neither imports JAX nor compiles."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.data.masks import encode_mask
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.errors import InputError
from unbraid.policy.dial import Dial
from unbraid.policy.network import Mask, Network, Random

if TYPE_CHECKING:
    from unbraid.data.trajectories import Trajectories

Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Maps observations to actions, both in the log's own units and ids."""

    observation_space: ObservationSpace
    normaliser: Normaliser
    network: Network
    action_space: ActionSpace
    dial: Dial | None = field(default=None, kw_only=True)

    @classmethod
    def for_data(cls, data: "Trajectories", network: Network) -> "Policy":
        return cls(data.observation_space, data.normaliser, network, data.action_space)

    def act(
        self, observation: Any, *, mask: Any = None, sample: bool = False, seed: Seed = None
    ) -> Any:
        """Returns the action for one observation, or an array of actions for a batch.

        It remembers nothing. Use `player` to play episodes, especially with a policy of the kind
        `flow` or `recurrent`.

        Args:
            observation: an array, a dict or a tuple, as in the log. A table's row may be a dict
                by column name, or its values in order. A policy with a history of N takes the
                last N observations, the oldest first. `player` keeps them for you.
            mask: a flag for each action id, which is true if the action is legal. If the actions
                are strings, it may be a list of the legal ones.
            sample: whether to sample an action instead of taking the most likely one.
            seed: a number or a NumPy generator, which makes the sample repeatable.
        """
        rng = np.random.default_rng(seed) if sample else None
        inputs = self.inputs(observation)
        return self._decode(self.act_encoded(*self._batch(inputs, mask), rng), inputs)

    def inputs(self, observation: Any) -> np.ndarray:
        space = self.observation_space
        inputs = space.features(observation)
        if space.history > 1:
            if inputs.shape[-2:] != (space.history, space.width):
                raise InputError(
                    f"This policy looks at the last {space.history} observations. Pass them all, "
                    "the oldest first, or use policy.player(), which remembers them."
                )
            inputs = inputs.reshape(*inputs.shape[:-2], space.size)
        return inputs

    def respond(
        self, inputs: np.ndarray, mask: Any, rng: Random, memory: np.ndarray | None = None
    ) -> tuple[Any, np.ndarray]:
        """Returns the action, and the memory for the next step."""
        rows, legal = self._batch(inputs, mask)
        if memory is None or len(memory) != len(rows):
            memory = np.zeros((len(rows), self.memory_size), np.float32)
        encoded, memory = self.step(rows, memory, legal, rng)
        return self._decode(encoded, inputs), memory

    def _batch(self, inputs: np.ndarray, mask: Any) -> tuple[np.ndarray, Mask]:
        if inputs.ndim > 2:
            raise InputError(
                f"Expected one observation or a batch, but got {inputs.shape[:-1]} of them."
            )
        rows = np.atleast_2d(inputs)
        return rows, None if mask is None else encode_mask(self.action_space, mask, len(rows))

    def _decode(self, encoded: np.ndarray, inputs: np.ndarray) -> Any:
        return self.action_space.decode(encoded if inputs.ndim == 2 else encoded[0])

    def player(self, *, sample: bool | None = None, seed: Seed = None) -> "Player":
        """Returns an object that plays episodes, and keeps the history and memory between steps.

        By default, the kinds `flow` and `recurrent` sample their actions, because people vary.
        Other policies act greedily.
        """
        return Player(self, self.samples if sample is None else sample, np.random.default_rng(seed))

    def at_skill(self, skill: float) -> "Policy":
        assert self.dial
        return replace(self, network=self.dial.at(skill))

    @property
    def samples(self) -> bool:
        """Whether a player samples by default."""
        return self.network.noise_size > 0

    @property
    def memory_size(self) -> int:
        return self.network.memory_size

    @property
    def noise_size(self) -> int:
        return self.network.noise_size

    def step(
        self, rows: np.ndarray, memory: np.ndarray, legal: Mask = None, rng: Random = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns encoded actions for rows of observations, and the memory for the next step."""
        return self.network.step(self.action_space, self.normaliser(rows), memory, legal, rng)

    def act_encoded(self, rows: np.ndarray, legal: Mask = None, rng: Random = None) -> np.ndarray:
        """Returns encoded actions for rows of observations, without any memory."""
        return self.network.act(self.action_space, self.normaliser(rows), legal, rng)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space.describe()} -> {self.action_space.describe()})"

    def tensors(self) -> dict[str, np.ndarray]:
        dial = self.dial.tensors() if self.dial else {}
        tensors = self.normaliser.tensors() | self.network.tensors()
        return tensors | {f"dial/{name}": array for name, array in dial.items()}


class ObservationHistory:
    """The latest observations of an episode. At the start, the first one is repeated."""

    def __init__(self, space: ObservationSpace) -> None:
        self._history = space.history
        self._steps: list[np.ndarray] = []

    def push(self, newest: np.ndarray) -> np.ndarray:
        """Adds an observation, and returns the whole history."""
        if not self._steps or self._steps[0].shape != newest.shape:
            self._steps = [newest] * self._history
        self._steps = [*self._steps[1:], newest]
        return np.concatenate(self._steps, axis=-1)


class Player:
    """Plays episodes with a policy: call `reset` before each, and `act` at every step."""

    def __init__(self, policy: Policy, sample: bool, rng: np.random.Generator) -> None:
        self._policy, self._rng = policy, rng if sample else None
        self.reset()

    def reset(self) -> None:
        """Starts a new episode. It does not reset the random generator."""
        self._recent = ObservationHistory(self._policy.observation_space)
        self._memory: np.ndarray | None = None

    def act(self, observation: Any, *, mask: Any = None) -> Any:
        inputs = self._recent.push(self._policy.observation_space.features(observation))
        action, self._memory = self._policy.respond(inputs, mask, self._rng, self._memory)
        return action
