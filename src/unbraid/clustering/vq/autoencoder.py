"""The quantised autoencoder, in which a prefix's code must explain its whole episode."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array

from unbraid.clustering.vq.codebook import Codebook
from unbraid.clustering.vq.encoder import CODE_SIZE, WINDOW, Encoder, encoder_inputs, on_sphere
from unbraid.data.actions import ActionSpace
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import StepContext
from unbraid.training.train_state import TrainState, warmup_cosine

HIDDEN = (64, 64)
PREFIXES = 4  # In each window.
DECODED_STEPS = 6  # For each prefix.
LEARNING_RATE = 4e-3
REVIVING_SHARE = 0.7  # Of the first phase.
TAUGHT_SHARE = 0.8  # Of the second.
TAUGHT_COMMITMENT = 10.0


class SequenceBuffer(NamedTuple):
    """The log, or as much of it as the memory holds: by step and then by episode."""

    inputs: np.ndarray
    changes: np.ndarray  # Of the observation, standardised. An episode's last step has none.
    actions: np.ndarray
    legal: np.ndarray
    action_known: np.ndarray
    owners: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    taught: np.ndarray  # The code that an episode is held to for a while, or -1.

    @classmethod
    def of(cls, data: Trajectories, rewards: Normaliser | None) -> "SequenceBuffer":
        inputs, size = encoder_inputs(data, rewards), data.state_size
        newest = inputs[:, size - _newest(data) : size]
        changes = np.diff(newest, axis=0, append=newest[-1:])
        changes[data.lengths.cumsum() - 1] = 0
        steps = (Normaliser.of(changes)(changes), data.encoded_actions(), data.legal_actions())
        owners, untaught = data.per_step(np.arange(data.episodes)), np.full(data.episodes, -1)
        return cls(inputs, *steps, data.action_known, owners, data.starts, data.lengths, untaught)


def _newest(data: Trajectories) -> int:
    """How many of a state's last columns are not just an earlier state's."""
    space = data.observation_space
    return data.state_size if space.images else data.state_size // space.history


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
        """Every code starts dead, and so is drawn from the encoder's first outputs."""
        size, width = data.state_size, _newest(data)
        shapes = ((size, sum(data.action_space.output_sizes)), (size, 2 * width), (size + width, 2))
        decoders = (init_layers((first + CODE_SIZE, *HIDDEN, last), rng) for first, last in shapes)
        networks = Networks(Encoder.create(size + data.has_rewards, rng), *decoders)
        empty = Codebook(jnp.zeros((codes, CODE_SIZE)), jnp.zeros(codes))
        return cls(TrainState.of(networks), empty)


@dataclass(frozen=True)
class AutoencoderStep:
    """A batch is the first rows of windows."""

    space: ActionSpace
    state_size: int
    transition_weight: float
    reward_weight: float
    commitment: float
    revives: bool

    def __call__(
        self, state: Autoencoder, batch: Array, context: StepContext
    ) -> tuple[Autoencoder, Array]:
        buffer: SequenceBuffer = context.constants
        prefix_key, step_key, revival_key = jax.random.split(context.key, 3)
        times = jnp.arange(WINDOW)[:, None]
        rows = (batch + times) % len(buffer.owners)
        owners = buffer.owners[rows]
        firsts = rows == buffer.starts[owners]
        ends = jax.random.randint(prefix_key, (PREFIXES, len(batch)), 0, WINDOW)
        episodes = jnp.take_along_axis(owners, ends, 0)
        within = (owners == episodes[:, None]) & (times <= ends[:, None])  # [prefix, time, window]
        episodes = episodes.ravel()
        shape = (DECODED_STEPS, len(episodes))
        steps = buffer.starts[episodes] + jax.random.randint(
            step_key, shape, 0, buffer.lengths[episodes]
        )
        taught = jnp.where(context.progress < TAUGHT_SHARE, buffer.taught[episodes], -1)

        def loss(networks: Networks) -> tuple[Array, tuple[Array, Array]]:
            votes = networks.encoder(buffer.inputs[rows], firsts)
            points = on_sphere((within[..., None] * votes).sum(1).reshape(len(episodes), -1))
            chosen = jnp.where(taught < 0, state.codebook.nearest(points), taught)
            codes = state.codebook.codes[chosen]
            snapped = points + jax.lax.stop_gradient(codes - points)
            commitment = ((points - codes) ** 2).sum(1)
            weights = jnp.where(taught < 0, self.commitment, TAUGHT_COMMITMENT)
            fit = self._log_likelihood(
                networks, buffer, steps.ravel(), jnp.tile(snapped, (len(steps), 1))
            )
            return (weights * commitment).mean() - fit.mean(), (points, chosen)

        (value, (points, chosen)), gradient = jax.value_and_grad(loss, has_aux=True)(
            state.networks.model
        )
        networks = state.networks.apply_gradients(
            gradient, warmup_cosine(LEARNING_RATE, context.progress)
        )
        reviving = (context.progress < REVIVING_SHARE) & self.revives
        codebook = state.codebook.following(points, chosen)
        return Autoencoder(networks, codebook.revived(points, reviving, revival_key)), value

    def _log_likelihood(
        self, networks: Networks, buffer: SequenceBuffer, steps: Array, codes: Array
    ) -> Array:
        inputs, changes = buffer.inputs[steps], buffer.changes[steps]
        given = jnp.hstack([inputs[:, : self.state_size], CODE_SIZE**0.5 * codes])
        outputs = apply_layers(networks.action, given, jnp)
        total = log_likelihood(self.space, outputs, buffer.actions[steps], buffer.legal[steps])
        total *= buffer.action_known[steps]
        episodes = buffer.owners[steps]
        followed = steps + 1 < buffer.starts[episodes] + buffer.lengths[episodes]
        if self.transition_weight:
            outputs = apply_layers(networks.transition, given, jnp)
            total += self.transition_weight * followed * _gaussian(outputs, changes)
        if self.reward_weight:
            outputs = apply_layers(networks.reward, jnp.hstack([given, changes]), jnp)
            total += self.reward_weight * _gaussian(outputs, inputs[:, self.state_size :])
        return total


def _gaussian(outputs: Array, values: Array) -> Array:
    mean, spread = jnp.split(outputs, 2, axis=1)
    return norm.logpdf(values, mean, jnp.exp(2 * jnp.tanh(spread / 2) - 0.5)).sum(1)
