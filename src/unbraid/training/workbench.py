"""The interface through which a plugin reads the log and uses the training loop."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.chunks import gather
from unbraid.data.stores.lazy import LazyRows
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import init_layers, outputs_of
from unbraid.policy.layers import Layers
from unbraid.training.loop import Stage, StepContext, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import step_sampler
from unbraid.training.train_state import deep_copy
from unbraid.training.transitions import Transitions, sequences

State = TypeVar("State")
STAGE_NAME = re.compile(r"\w[\w -]{0,63}", re.ASCII)  # It names a checkpoint's file.


class Batch(NamedTuple):
    """Recorded steps, with one row for each."""

    states: np.ndarray  # Standardised. An image is replaced by its features.
    actions: np.ndarray  # A standardised value or the index of an action id, for each column.
    legal: np.ndarray  # A flag for each logit. It has no columns if the log has no masks.
    rewards: np.ndarray  # Zeros if the log has none.
    next_states: np.ndarray
    terminal: np.ndarray  # Whether the episode terminated after the step.
    episode: np.ndarray
    style_weights: np.ndarray  # [row, style]. A clusterer gets one style, of weight 1.


@dataclass(frozen=True)
class _PluginStep:
    """Runs a plugin's update. Leaves that are not arrays, such as activations, are kept static."""

    update: Callable[..., tuple[Any, Array]]
    structure: Any
    static_leaves: tuple[Any, ...]

    def __call__(self, arrays: Any, batch: Batch, context: StepContext) -> tuple[Any, Array]:
        before = eqx.combine(arrays, jax.tree.unflatten(self.structure, self.static_leaves))
        state, loss = self.update(before, batch, context.key)
        return eqx.filter(state, jax.tree.map(eqx.is_array, before)), loss


class Workbench:
    """Gives a plugin the log, new networks, and training that streams, resumes and spans devices.

    Attributes:
        styles: the number of styles. For a clusterer, it is the number to find.
        labels: each episode's style. For a clusterer, they are zeros.
        lengths, returns: each episode's length and return. `returns` is None without rewards.
        state_size: the width of a batch's `states`.
        output_size: how many outputs a policy has.
        rng: use it for all randomness, so that a resumed run equals an uninterrupted one.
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
        self.output_size = sum(data.action_space.output_sizes)
        self.labels = timeline.at(data.starts).argmax(1)
        self.lengths = data.lengths.copy()
        self.returns = None if data.returns is None else data.returns.copy()

    def episodes(self) -> Iterator[Batch]:
        """Yields a batch for each episode, of the steps whose action is known."""
        data = self._data
        for start, length in zip(data.starts, data.lengths, strict=True):
            yield self._batch(start + np.flatnonzero(data.action_known[start : start + length]))

    def network(
        self, hidden: Sequence[int], *, inputs: int | None = None, outputs: int | None = None
    ) -> Layers:
        """Returns a new MLP, as a weight and a bias for each layer. By default it is a policy."""
        sizes = inputs or self.state_size, *hidden, outputs or self.output_size
        return init_layers(sizes, self.rng)

    def outputs(self, network: Any, rows: Any) -> Array:
        """Applies a network, or an Equinox module that takes one state, to each of `rows`."""
        if callable(network):
            return jnp.vectorize(lambda row: network(row), signature="(i)->(o)")(rows)
        return outputs_of(network, rows)

    def log_likelihood(self, policy: Any, batch: Batch) -> Array:
        """Returns the log-likelihood of each step's action, for any kind of action and mask."""
        shape, columns = np.shape(batch.states)[:-1], map(jnp.asarray, batch[:3])
        states, actions, legal = (x.reshape(prod(x.shape[:-1]), x.shape[-1]) for x in columns)
        outputs = self.outputs(policy, states)
        return log_likelihood(self._data.action_space, outputs, actions, legal).reshape(shape)

    def train(
        self,
        name: str,
        update: Callable[[State, Batch, Array], tuple[State, Array]],
        state: State,
        *,
        steps: int,
        batch_size: int,
        sequence_length: int | None = None,
    ) -> State:
        """Returns `state` after `steps` calls of `update(state, batch, key)`.

        `state` is a tree of arrays and Equinox modules. `update` returns the next state and a loss.
        It is compiled, so it must be pure JAX. Batches are sampled uniformly from the steps whose
        action is known. With `sequence_length`, each sampled step starts a sequence, and the batch
        has a second axis for time. Padding and unknown actions then have style weights of zero.
        """
        if not STAGE_NAME.fullmatch(name):
            raise InputError(f"A stage's name must be a few plain words, not {name!r}.")
        if min(steps, batch_size, 1 if sequence_length is None else sequence_length) < 1:
            raise InputError(f"The stage {name} needs steps and sizes of 1 or more.")
        data, stage = self._data, Stage(name, steps, batch_size, stage_seed(self.rng))
        batch_at = partial(self._sequences, sequence_length) if sequence_length else self._batch
        rows = LazyRows(data.steps, batch_at) if sequence_length else gather(data, batch_at)
        sampler = step_sampler(data, lambda rows: data.action_known[rows])

        # Plain numbers become arrays so that they can change. In a module, only those that do.
        state = jax.tree.map(lambda x: x if callable(x) else np.array(x), state, is_leaf=callable)
        example = batch_at(np.zeros(batch_size, int)), jax.random.key(0)
        after, _ = eqx.filter_eval_shape(update, state, *example)
        state = jax.tree.map(
            lambda x, y: np.array(x) if np.isscalar(x) and x != y else x, state, after
        )
        arrays, static = eqx.partition(state, eqx.is_array)
        leaves, structure = jax.tree.flatten(static)
        step, arrays = _PluginStep(update, structure, tuple(leaves)), deep_copy(arrays)
        return eqx.combine(train(stage, step, arrays, rows, sampler, self._monitor), static)

    def _batch(self, rows: np.ndarray) -> Batch:
        steps = Transitions.of(self._data, rows, discount=1.0)
        return Batch(
            *(steps.states, steps.actions, steps.legal, steps.rewards, steps.next_states),
            terminal=steps.discounts == 0,
            episode=self._data.episode_of(rows).astype(np.int32),
            style_weights=self._timeline.at(rows).astype(np.float32),
        )

    def _sequences(self, length: int, rows: np.ndarray) -> Batch:
        batch, valid = sequences(self._data, rows, length, self._batch)
        return batch._replace(style_weights=batch.style_weights * valid[..., None])
