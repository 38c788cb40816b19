"""What an outside algorithm sees of the logs, and its way into the one training loop."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import init_layers, outputs_of
from unbraid.policy.layers import Layers
from unbraid.training.cloning import step_batch
from unbraid.training.loop import Stage, StepContext, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import step_sampler

State = TypeVar("State")
STAGE_NAME = re.compile(r"\w[\w -]{0,63}", re.ASCII)  # It names a checkpoint's file.


class Batch(NamedTuple):
    """Steps, with a row each."""

    states: np.ndarray  # Standardised; of an image, its features.
    actions: np.ndarray  # For each column a standardised amount, or the position of an id.
    legal: np.ndarray  # A flag for each logit; no columns if the logs have no masks.
    rewards: np.ndarray  # Zeros if the logs have none.
    next_states: np.ndarray
    terminal: np.ndarray  # Whether the episode really ended after the step.
    episode: np.ndarray
    style_weights: np.ndarray  # [row, style]; for a clusterer, one style of weight 1.


@dataclass(frozen=True)
class _Step:
    update: Callable[..., tuple[Any, Array]]

    def __call__(self, state: Any, batch: Batch, context: StepContext) -> tuple[Any, Array]:
        return self.update(state, batch, context.key)


class Workbench:
    """The logs, networks that fit them, and training that streams, resumes and spans devices.

    Attributes:
        styles: how many there are or, for a clusterer, are to be found.
        labels: each episode's style; zeros for a clusterer.
        lengths, returns: each episode's. `returns` is None without rewards.
        state_size: the width of a batch's `states`.
        rng: take all randomness from it, so that a resumed run equals an unbroken one.
    """

    def __init__(
        self,
        data: Trajectories,
        styles: int,
        timeline: Timeline,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> None:
        self._data, self._timeline, self._monitor = data, timeline, monitor
        self.styles, self.rng, self.state_size = styles, rng, data.state_size
        self.labels = timeline.at(data.starts).argmax(1)
        self.lengths = data.lengths.copy()
        self.returns = None if data.returns is None else data.returns.copy()

    def episodes(self) -> Iterator[Batch]:
        """Each episode in turn: its steps whose action is known."""
        data = self._data
        for start, length in zip(data.starts, data.lengths, strict=True):
            yield self._batch(start + np.flatnonzero(data.action_known[start : start + length]))

    def network(
        self, hidden: Sequence[int], *, inputs: int | None = None, outputs: int | None = None
    ) -> Layers:
        """A weight and a bias for each layer. By default a policy: from a state to its actions."""
        last = outputs or sum(self._data.action_space.output_sizes)
        return init_layers((inputs or self.state_size, *hidden, last), self.rng)

    def outputs(self, network: Layers, rows: Any) -> Array:
        return outputs_of(network, rows)

    def log_likelihood(self, policy: Layers, batch: Batch) -> Array:
        """Of each row's action, of whatever kind, and under its mask."""
        actions, legal = map(jax.numpy.asarray, (batch.actions, batch.legal))
        outputs = outputs_of(policy, batch.states)
        return log_likelihood(self._data.action_space, outputs, actions, legal)

    def train(
        self,
        name: str,
        update: Callable[[State, Batch, Array], tuple[State, Array]],
        state: State,
        *,
        steps: int,
        batch_size: int,
    ) -> State:
        """`state`, a tree of arrays, after `steps` of `update(state, batch, key)`.

        That gives the next state and a loss. It is compiled, so it must be pure JAX. Batches
        are drawn evenly from the steps whose action is known.
        """
        if not STAGE_NAME.fullmatch(name):
            raise InputError(f"A stage's name is a few plain words, and {name!r} is not.")
        if min(steps, batch_size) < 1:
            raise InputError(f"The stage {name} needs steps and a batch_size of 1 or more.")
        data, stage = self._data, Stage(name, steps, batch_size, stage_seed(self.rng))
        rows, sampler = (
            data.column(self._batch),
            step_sampler(data, lambda rows: data.action_known[rows]),
        )
        # The loop consumes its state, which may hold one array twice.
        own = jax.device_put(jax.tree.map(np.array, state))
        return train(stage, _Step(update), own, rows, sampler, self._monitor)

    def _batch(self, rows: np.ndarray) -> Batch:
        data, owners = self._data, self._data.episode_of(rows)
        last = rows == (data.starts + data.lengths)[owners] - 1
        following = data.states(rows + ~last)
        if last.any():
            following[last] = data.final_states(owners[last])
        rewards = data.step_rewards(rows) if data.has_rewards else np.zeros(len(rows))
        return Batch(
            *step_batch(data, rows),
            rewards=rewards.astype(np.float32),
            next_states=following,
            terminal=last & data.terminated[owners],
            episode=owners.astype(np.int32),
            style_weights=self._timeline.at(rows).astype(np.float32),
        )
