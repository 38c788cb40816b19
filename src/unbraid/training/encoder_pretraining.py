"""Training the shared image encoder. The clusterers work on its features."""

from dataclasses import dataclass, replace
from math import prod
from typing import Annotated, Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from msgspec import Meta, Struct, structs
from numpy.random import Generator

from unbraid.data.actions import ActionSpace
from unbraid.data.chunks import map_steps
from unbraid.data.image_encoder import GEOMETRIES, ImageEncoder, states_for
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.stores.lazy import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import init_layers
from unbraid.models.pixel_policy import PixelPolicy, PixelSteps
from unbraid.models.policy_model import StepBatch, Weights
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import layers_of, step_log_likelihoods, weight_decay
from unbraid.training.feeds import BLOCK_BYTES
from unbraid.training.loop import StepContext, Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.returns import monte_carlo_returns
from unbraid.training.samplers import sample_rows, step_sampler
from unbraid.training.setting_types import Steps
from unbraid.training.train_state import TrainState, warmup_cosine

BATCH_SIZE = 64
LEARNING_RATES = {"layout": 2e-3, "details": 5e-3}
EPOCHS = 4
STEP_RANGE = (1500, 10_000)
HIDDEN = (128,)
HELD_OUT_ONE_IN = 5
THUMBNAIL_SIDE = 14
DISCOUNT = 0.97
RETURN_WEIGHT = 0.25
EVALUATION_ROWS = 2048
OVERFITTING_NATS = 0.3  # A gap this large per action column shows that the images were memorised.
Width = Annotated[int, Meta(ge=1, le=512)]


class _Trial(NamedTuple):
    encoder: ImageEncoder
    training_score: float  # Both scores are mean log-likelihoods of actions.
    held_out_score: float


class EncoderPretraining(Struct, frozen=True, forbid_unknown_fields=True):
    """Trains an encoder to predict the action, the return and a thumbnail of the image.

    The thumbnail preserves information that no action depends on.
    """

    kind: Literal["layout", "details"] | None = None
    steps: Steps | None = None
    channels: tuple[Width, Width, Width] = (16, 32, 32)
    features: Width = 64

    def with_defaults(self, data: Trajectories) -> Self:
        steps = self.steps or steps_for_epochs(data.steps, EPOCHS, BATCH_SIZE, *STEP_RANGE)
        return structs.replace(self, steps=steps)

    def train(self, data: Trajectories, rng: Generator, monitor: Monitor) -> ImageEncoder:
        assert self.steps
        trainer = Trainer(HIDDEN, self.steps, BATCH_SIZE, rng, monitor)
        first = self._trial(self.kind or "layout", data, trainer)
        gap = (first.training_score - first.held_out_score) / len(data.action_space.columns)
        if self.kind or gap < OVERFITTING_NATS:
            return first.encoder
        second = self._trial("details", data, trainer)
        if second.held_out_score <= first.held_out_score:
            return first.encoder
        monitor.note(
            "The layout encoder only memorised the images, so the details encoder is used instead. "
            "More logs would help; --set encoder.kind=layout overrides this choice."
        )
        return second.encoder

    def _trial(self, kind: str, data: Trajectories, trainer: Trainer) -> _Trial:
        space, rng = data.action_space, trainer.rng
        samplers = [step_sampler(data, weights) for weights in _train_test_weights(data)]
        samples = [sample_rows(s, rng, min(EVALUATION_ROWS, data.steps)) for s in samplers]
        initial = self._init_encoder(kind, data, samples[0], rng)
        encoded = data.replace(normaliser=initial)
        cells = _thumbnails(initial.space, initial.pixels.mean[None]).shape[1]
        decoder_sizes = encoded.state_size, 1 + (0 if initial.geometry.pooled else cells)
        model = PixelPolicy.create(encoded, HIDDEN, 1, 0, rng), init_layers(decoder_sizes, rng)

        name, returns = f"training the {kind} encoder", _standardised_returns(data)
        examples = PixelSteps(encoded, rng)
        rows = LazyRows(data.steps, lambda i: (examples.batch(i), np.float32(returns(i))))
        constants = examples.constants, weight_decay(encoded.state_size, data.steps)
        update, state = _EncoderStep(space, LEARNING_RATES[kind]), TrainState.of(model)
        state = trainer.train(name, update, state, rows, samplers[0], constants=constants)

        (policy,) = state.model[0].policies(encoded)
        encoder, layers = policy.normaliser, layers_of(policy)
        assert isinstance(encoder, ImageEncoder)
        states = [states_for(encoder, data, sample) for sample in samples]
        scores = [
            step_log_likelihoods(space, layers, *StepBatch.of(data, sample, inputs)).mean().item()
            for sample, inputs in zip(samples, states, strict=True)
        ]
        trainer.monitor.record(name, seen_log_likelihood=scores[0], unseen_log_likelihood=scores[1])
        numbers = data.normaliser
        features = Normaliser.of(np.vstack(states)[:, len(numbers.mean) :])
        mean, gain = np.append(numbers.mean, features.mean), np.append(numbers.gain, features.gain)
        return _Trial(replace(encoder, mean=mean, gain=gain), *scores)

    def _init_encoder(
        self, kind: str, data: Trajectories, sample: np.ndarray, rng: Generator
    ) -> ImageEncoder:
        space, geometry = data.observation_space, GEOMETRIES[kind]
        frames = data.arrays.frames.latest[sample[: BLOCK_BYTES // space.width + 2]]
        mean, sizes = frames.mean(0, np.float32), [prod(image.frame) for image in space.images]
        # Each image has one gain. A gain for each pixel would amplify rare flickers.
        stds = [image.std() or 1 for image in np.hsplit(frames - mean, np.cumsum(sizes)[:-1])]
        pixels = Normaliser(mean, np.repeat(1 / np.array(stds, np.float32), sizes))
        encoders = []
        for image in space.images:
            shapes = geometry.layer_sizes(image.frame, space.history, self.channels, self.features)
            encoders.append(tuple(init_layers(shape, rng, last_gain=1.0)[0] for shape in shapes))
        numbers, ones = data.normaliser, np.ones(self.features * len(encoders), np.float32)
        mean, gain = np.append(numbers.mean, 0 * ones), np.append(numbers.gain, ones)
        return ImageEncoder(mean, gain, space, pixels, jax.device_get(tuple(encoders)), geometry)


def held_out_from_encoder(has_actions: np.ndarray) -> np.ndarray:
    """Flags the episodes that the shared encoder never trains on, so that they can test a clone."""
    held_out = np.zeros(len(has_actions), bool)
    order = np.random.default_rng(0).permutation(np.flatnonzero(has_actions))
    held_out[order[: (len(order) + 2) // HELD_OUT_ONE_IN]] = True
    return held_out


def _train_test_weights(data: Trajectories) -> tuple[Weights, Weights]:
    """If there are too few episodes to hold any out, the last fifth of the log is the test set."""
    held_out, known = held_out_from_encoder(data.has_actions), data.action_known
    boundary = data.steps - data.steps // HELD_OUT_ONE_IN
    if not ((known[:boundary].any() and known[boundary:].any()) or held_out.any()):
        return known.__getitem__, known.__getitem__

    def is_test(rows: np.ndarray) -> np.ndarray:
        return held_out[data.episode_of(rows)] if held_out.any() else rows >= boundary

    return (lambda rows: known[rows] & ~is_test(rows)), (lambda rows: known[rows] & is_test(rows))


def _standardised_returns(data: Trajectories) -> Weights:
    if not data.has_rewards:
        return np.zeros_like
    returns = map_steps(data, lambda chunk, _: monte_carlo_returns(chunk, DISCOUNT)[:, None])
    standardise = Normaliser.of(returns)
    return lambda rows: standardise(returns[rows])[:, 0]


def _thumbnails(space: ObservationSpace, pixels: Any) -> Array:
    """Downsamples one step's images by average pooling."""
    thumbnails, start = [], 0
    for image in space.images:
        (height, width, _), stop = image.frame, start + prod(image.frame)
        down, across = (-(-side // THUMBNAIL_SIDE) for side in (height, width))
        images = pixels[:, start:stop].reshape(len(pixels), height, width, -1)
        images = images[:, : height - height % down, : width - width % across]
        cells = images.reshape(len(pixels), height // down, down, width // across, across, -1)
        thumbnails.append(cells.mean((2, 4)).reshape(len(pixels), -1))
        start = stop
    return jnp.hstack(thumbnails)


@dataclass(frozen=True)
class _EncoderStep:
    space: ActionSpace
    learning_rate: float

    def __call__(self, state: TrainState, batch: Any, context: StepContext) -> tuple[Any, Array]:
        ((numbers, frames), actions, legal), returns = batch
        normalisers, decay = context.constants
        style, (mean, gain) = jnp.ones((len(frames), 1)), normalisers.pixels
        thumbnails = _thumbnails(state.model[0].space, (frames[:, -len(mean) :] - mean) * gain)

        def loss(model: tuple[PixelPolicy, Layers]) -> Array:
            network, decoder = model
            states = network.states(numbers, frames, style, normalisers)
            fit = log_likelihood(self.space, network.head(states, style), actions, legal, True)
            decoded = apply_layers(decoder, states, jnp)
            total = RETURN_WEIGHT * ((decoded[:, 0] - returns) ** 2).mean() - fit.mean()
            if network.geometry.pooled:
                return total
            error = ((decoded[:, 1:] - thumbnails) ** 2).mean()
            return total + error / ((thumbnails**2).mean() + 1e-3)

        return state.gradient_step(loss, warmup_cosine(self.learning_rate, context.progress), decay)
