"""The vector-quantised autoencoder, in which a prefix's code must predict its whole episode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float, Int

from unbraid.clustering.embedding.embedder import current_size
from unbraid.data.actions import ActionSpace
from unbraid.data.chunks import map_episodes
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import init_layers
from unbraid.models.s5 import S5
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import StepContext, batched_map
from unbraid.training.train_state import TrainState, warmup_cosine

WIDTH = 48
S5_STATES = 16
CODE_SIZE = 8
WINDOW = 64  # The log is read in windows of this many steps, across episodes and without padding.
HIDDEN = (64, 64)
PREFIXES_PER_WINDOW = 4
STEPS_PER_PREFIX = 6
LEARNING_RATE = 4e-3
DECAY = 0.97
MIN_USAGE = 0.02  # A code counts as unused if its usage is below this fraction of the mean.
RESTART_UNTIL = 0.7  # Unused codes are restarted during this fraction of the first phase.
FORCE_UNTIL = 0.8  # Codes are forced during this fraction of the second phase.
FORCED_COMMITMENT = 10.0


class Encoder(eqx.Module):
    before: Layers
    memory: S5
    after: Layers

    @classmethod
    def create(cls, inputs: int, rng: np.random.Generator) -> "Encoder":
        before = init_layers((inputs, WIDTH), rng, last_gain=1.0)
        after = init_layers((WIDTH, WIDTH, CODE_SIZE), rng, last_gain=1.0)
        return cls(before, S5.create(WIDTH, S5_STATES, rng), after)

    def __call__(
        self, rows: Float[Array, "time window input"], firsts: Bool[Array, "time window"]
    ) -> Float[Array, "time window code"]:
        """Returns a vector for each step. A prefix is encoded as their sum, at unit length."""
        hidden = jax.nn.relu(apply_layers(self.before, rows, jnp))
        return apply_layers(self.after, self.memory(hidden, firsts), jnp)


def encoder_inputs(data: Trajectories, rewards: Normaliser | None) -> np.ndarray:
    """Returns the states and rewards. The encoder never sees the actions."""
    if rewards is None:
        return data.states()
    return np.hstack([data.states(), rewards(data.step_rewards()[:, None].astype(np.float32))])


def encode_episodes(encoder: Encoder, data: Trajectories, rewards: Normaliser | None) -> np.ndarray:
    def totals(chunk: Trajectories, _: slice) -> np.ndarray:
        firsts = np.zeros(chunk.steps, bool)
        firsts[chunk.starts] = True
        outputs = batched_map(partial(_encode, encoder), encoder_inputs(chunk, rewards), firsts)
        return np.add.reduceat(outputs, chunk.starts)

    return _unit_length(map_episodes(data, totals))


@jax.jit
def _encode(encoder: Encoder, rows: Array, firsts: Array) -> Array:
    windows = (x.reshape(-1, WINDOW, *x.shape[1:]).swapaxes(0, 1) for x in (rows, firsts))
    return encoder(*windows).swapaxes(0, 1).reshape(len(rows), -1)


def _unit_length(vectors: Any) -> Any:
    return vectors / ((vectors**2).sum(-1, keepdims=True) + 1e-8) ** 0.5


class Codebook(NamedTuple):
    """Each code is a moving average of the encoder's outputs that select it."""

    sums: Float[Array, "code size"]
    usage: Float[Array, " code"]

    @property
    def codes(self) -> Array:
        return _unit_length(self.sums)

    def nearest(self, points: Array | np.ndarray) -> Int[Array, " point"]:
        return (points @ self.codes.T).argmax(1)

    def update(self, points: Array, chosen: Array) -> "Codebook":
        members = jax.nn.one_hot(chosen, len(self.sums)) / len(points)
        sums = DECAY * self.sums + (1 - DECAY) * members.T @ points
        # An unselected code would otherwise decay to zero and lose its direction.
        sums = jnp.where(members.any(0)[:, None], sums, self.sums)
        return Codebook(sums, DECAY * self.usage + (1 - DECAY) * members.sum(0))

    def restart_unused(self, points: Array, allowed: Array, key: Array) -> "Codebook":
        """Restarts each unused code at a random point, favouring those far from every code."""
        count = len(self.sums)
        unused = allowed & (self.usage < MIN_USAGE / count)
        distances = jnp.maximum(1 - (points @ self.codes.T).max(1), 1e-6)
        fresh = points[jax.random.categorical(key, jnp.log(distances), shape=(count,))] / count
        sums = jnp.where(unused[:, None], fresh, self.sums)
        return Codebook(sums, jnp.where(unused, 1 / count, self.usage))


class SequenceBuffer(NamedTuple):
    """The last three arrays have a row for each episode, and the others a row for each step."""

    inputs: np.ndarray
    changes: np.ndarray  # The standardised change of the state. An episode's last step has none.
    actions: np.ndarray
    legal: np.ndarray
    action_known: np.ndarray
    owners: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    forced: np.ndarray  # The code that an episode must use at first, or -1.

    @classmethod
    def of(cls, data: Trajectories, rewards: Normaliser | None) -> "SequenceBuffer":
        inputs, size = encoder_inputs(data, rewards), data.state_size
        current = inputs[:, size - current_size(data) : size]
        changes = np.diff(current, axis=0, append=current[-1:])
        changes[data.lengths.cumsum() - 1] = 0
        steps = (Normaliser.of(changes)(changes), data.encoded_actions(), data.legal_actions())
        owners, forced = data.per_step(np.arange(data.episodes)), np.full(data.episodes, -1)
        return cls(inputs, *steps, data.action_known, owners, data.starts, data.lengths, forced)


class Networks(NamedTuple):
    encoder: Encoder
    action: Layers
    transition: Layers
    reward: Layers


class Autoencoder(NamedTuple):
    networks: TrainState[Networks]
    codebook: Codebook

    @classmethod
    def create(cls, data: Trajectories, codes: int, rng: np.random.Generator) -> "Autoencoder":
        """Every code starts unused, so it is sampled from the encoder's first outputs."""
        size, width = data.state_size, current_size(data)
        shapes = ((size, sum(data.action_space.output_sizes)), (size, 2 * width), (size + width, 2))
        decoders = (init_layers((first + CODE_SIZE, *HIDDEN, last), rng) for first, last in shapes)
        networks = Networks(Encoder.create(size + data.has_rewards, rng), *decoders)
        empty = Codebook(jnp.zeros((codes, CODE_SIZE)), jnp.zeros(codes))
        return cls(TrainState.of(networks), empty)


@dataclass(frozen=True)
class AutoencoderStep:
    """Minimises the lower-bound paper's trajectory clustering loss (from equations 5 and 6)."""

    space: ActionSpace
    state_size: int
    transition_weight: float
    reward_weight: float
    commitment: float
    restarts: bool

    def __call__(
        self, state: Autoencoder, batch: Array, context: StepContext
    ) -> tuple[Autoencoder, Array]:
        buffer: SequenceBuffer = context.constants
        prefix_key, step_key, restart_key = jax.random.split(context.key, 3)
        episodes, encode = self.sample_prefixes(buffer, batch, prefix_key)
        starts, lengths = buffer.starts[episodes], buffer.lengths[episodes]
        steps = starts + jax.random.randint(step_key, (STEPS_PER_PREFIX, len(episodes)), 0, lengths)
        forced = jnp.where(context.progress < FORCE_UNTIL, buffer.forced[episodes], -1)

        def loss(networks: Networks) -> tuple[Array, tuple[Array, Array]]:
            points = _unit_length(encode(networks.encoder))
            chosen = jnp.where(forced < 0, state.codebook.nearest(points), forced)
            codes = state.codebook.codes[chosen]
            quantised = points + jax.lax.stop_gradient(codes - points)
            commitment = ((points - codes) ** 2).sum(1)
            weights = jnp.where(forced < 0, self.commitment, FORCED_COMMITMENT)
            decoded = steps.ravel(), jnp.tile(quantised, (len(steps), 1))
            fit = self._log_likelihood(networks, buffer, *decoded)
            return (weights * commitment).mean() - fit.mean(), (points, chosen)

        differentiate = jax.value_and_grad(loss, has_aux=True)
        (value, (points, chosen)), gradient = differentiate(state.networks.model)
        learning_rate = warmup_cosine(LEARNING_RATE, context.progress)
        networks = state.networks.apply_gradients(gradient, learning_rate)
        allowed = (context.progress < RESTART_UNTIL) & self.restarts
        codebook = state.codebook.update(points, chosen)
        return Autoencoder(networks, codebook.restart_unused(points, allowed, restart_key)), value

    def sample_prefixes(
        self, buffer: SequenceBuffer, batch: Array, key: Array
    ) -> tuple[Int[Array, " prefix"], Callable[[Encoder], Float[Array, "prefix code"]]]:
        """Returns each prefix's episode, and a function that sums an encoder's outputs on each."""
        times = jnp.arange(WINDOW)[:, None]
        rows = (batch + times) % len(buffer.owners)  # `batch` holds each window's first row.
        owners = buffer.owners[rows]
        firsts = rows == buffer.starts[owners]
        ends = jax.random.randint(key, (PREFIXES_PER_WINDOW, len(batch)), 0, WINDOW)
        episodes = jnp.take_along_axis(owners, ends, 0)
        within = (owners == episodes[:, None]) & (times <= ends[:, None])  # [prefix, time, window]

        def encode(encoder: Encoder) -> Array:
            outputs = encoder(buffer.inputs[rows], firsts)
            return (within[..., None] * outputs).sum(1).reshape(episodes.size, -1)

        return episodes.ravel(), encode

    def _log_likelihood(
        self, networks: Networks, buffer: SequenceBuffer, steps: Array, codes: Array
    ) -> Array:
        """Returns `log β + λ_T · log P + λ_R · log R` (the lower-bound paper, equation 8)."""
        inputs, changes = buffer.inputs[steps], buffer.changes[steps]
        given = jnp.hstack([inputs[:, : self.state_size], CODE_SIZE**0.5 * codes])
        outputs = apply_layers(networks.action, given, jnp)
        total = log_likelihood(self.space, outputs, buffer.actions[steps], buffer.legal[steps])
        total *= buffer.action_known[steps]
        episodes = buffer.owners[steps]
        has_next = steps + 1 < buffer.starts[episodes] + buffer.lengths[episodes]
        if self.transition_weight:
            outputs = apply_layers(networks.transition, given, jnp)
            total += self.transition_weight * has_next * _gaussian(outputs, changes)
        if self.reward_weight:
            outputs = apply_layers(networks.reward, jnp.hstack([given, changes]), jnp)
            total += self.reward_weight * _gaussian(outputs, inputs[:, self.state_size :])
        return total


def _gaussian(outputs: Array, values: Array) -> Array:
    mean, raw_std = jnp.split(outputs, 2, axis=1)
    return norm.logpdf(values, mean, jnp.exp(2 * jnp.tanh(raw_std / 2) - 0.5)).sum(1)
