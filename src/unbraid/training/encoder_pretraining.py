"""The first stage on images: an encoder for all styles, whose features the clusterers work on."""

from dataclasses import dataclass, replace
from math import prod
from typing import Annotated, Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from msgspec import Meta, Struct, structs

from unbraid.data.actions import ActionSpace
from unbraid.data.chunks import map_steps
from unbraid.data.image_encoder import GEOMETRIES, Geometry, ImageEncoder
from unbraid.data.image_states import states_for
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.stores.history import LazyRows
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import init_layers
from unbraid.models.pixel_policy import PixelPolicy
from unbraid.models.policy_model import StepBatch
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import layers_of, weight_decay
from unbraid.training.likelihoods import step_log_likelihoods
from unbraid.training.loop import BLOCK_BYTES, Stage, StepContext, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import monte_carlo_returns
from unbraid.training.samplers import Weights, sample_rows, step_sampler
from unbraid.training.setting_types import Steps
from unbraid.training.train_state import TrainState, warmup_cosine

BATCH_SIZE = 64
LEARNING_RATES = {"layout": 2e-3, "details": 5e-3}
EPOCHS = 4
STEP_RANGE = (1500, 10_000)
HIDDEN = (128,)
UNSEEN_ONE_IN = 5
SKETCH_SIDE = 14
DISCOUNT = 0.97
RETURN_WEIGHT = 0.25
PROBED_ROWS = 2048
MEMORISED_NATS = 0.3  # For each action column: by how much worse unseen steps are foreseen.
Width = Annotated[int, Meta(ge=1, le=512)]


class _Trial(NamedTuple):
    image_encoder: ImageEncoder
    seen: float  # The mean log-likelihood of the actions that it was trained on,
    unseen: float  # and of the others.


class EncoderPretraining(Struct, frozen=True, forbid_unknown_fields=True):
    """From the features, a head clones all actions, and a linear map gives back the return and
    a sketch of the frames, which keeps what no action depends on. Fields: docs/settings.md.
    """

    kind: Literal["layout", "details"] | None = None
    steps: Steps | None = None
    channels: tuple[Width, Width, Width] = (16, 32, 32)
    features: Width = 64

    def with_defaults(self, data: Trajectories) -> Self:
        steps = self.steps or steps_for_epochs(data.steps, EPOCHS, BATCH_SIZE, *STEP_RANGE)
        return structs.replace(self, steps=steps)

    def trained(
        self, data: Trajectories, rng: np.random.Generator, monitor: Monitor
    ) -> ImageEncoder:
        first = self._trial(self.kind or "layout", data, rng, monitor)
        gap = (first.seen - first.unseen) / len(data.action_space.columns)
        if self.kind or gap < MEMORISED_NATS:
            return first.image_encoder
        second = self._trial("details", data, rng, monitor)
        if second.unseen <= first.unseen:
            return first.image_encoder
        monitor.note(
            "The images' layout was only memorised, so the encoder looks at small details, "
            "wherever they are. More logs would help; --set encoder.kind=layout overrides it."
        )
        return second.image_encoder

    def _trial(
        self, kind: str, data: Trajectories, rng: np.random.Generator, monitor: Monitor
    ) -> _Trial:
        assert self.steps
        sampler, tests = (step_sampler(data, weights) for weights in _sides(data))
        probes = [sample_rows(each, rng, min(PROBED_ROWS, data.steps)) for each in (sampler, tests)]
        untrained = self._untrained(GEOMETRIES[kind], data, probes[0], rng)
        encoded, space = data.replace(normaliser=untrained), data.action_space
        cells = _sketches(untrained.space, untrained.pixels.mean[None]).shape[1]
        decoder_sizes = encoded.state_size, 1 + (0 if untrained.geometry.pooled else cells)
        model = PixelPolicy.create(encoded, HIDDEN, 1, 0, rng), init_layers(decoder_sizes, rng)

        stage = Stage(f"training the {kind} encoder", self.steps, BATCH_SIZE, stage_seed(rng))
        step, returns = _Step(space, LEARNING_RATES[kind]), _returns(data)
        rows = LazyRows(
            data.steps, lambda at: (PixelPolicy.batch(data, at), np.float32(returns(at)))
        )
        constants = PixelPolicy.constants(encoded), weight_decay(encoded.state_size, data.steps)
        state = train(
            stage, step, TrainState.of(model), rows, sampler, monitor, constants=constants
        )

        (policy,) = state.model[0].policies(encoded)
        image_encoder, layers = policy.normaliser, layers_of(policy)
        assert isinstance(image_encoder, ImageEncoder)
        states = [states_for(image_encoder, data, probe) for probe in probes]
        seen, unseen = (
            step_log_likelihoods(
                space, layers, own, data.encoded_actions(at), data.legal_actions(at)
            )
            .mean()
            .item()
            for own, at in zip(states, probes, strict=True)
        )
        monitor.record(stage.name, seen_log_likelihood=seen, unseen_log_likelihood=unseen)
        numbers = data.normaliser
        features = Normaliser.of(np.vstack(states)[:, len(numbers.mean) :])
        mean, gain = np.append(numbers.mean, features.mean), np.append(numbers.gain, features.gain)
        return _Trial(replace(image_encoder, mean=mean, gain=gain), seen, unseen)

    def _untrained(
        self, geometry: Geometry, data: Trajectories, probe: np.ndarray, rng: np.random.Generator
    ) -> ImageEncoder:
        space = data.observation_space
        frames = data.arrays.frames.latest[probe[: BLOCK_BYTES // space.width + 2]]
        mean, sizes = frames.mean(0, np.float32), [prod(each.frame) for each in space.images]
        # One gain for an image: a pixel's own would make a rare flicker as loud as the player.
        stds = [each.std() or 1 for each in np.hsplit(frames - mean, np.cumsum(sizes)[:-1])]
        pixels = Normaliser(mean, np.repeat(1 / np.array(stds, np.float32), sizes))
        encoders = tuple(
            tuple(
                jax.device_get(init_layers(shape, rng, last_gain=1.0))[0]
                for shape in geometry.layer_sizes(
                    frame, space.history, self.channels, self.features
                )
            )
            for frame in (each.frame for each in space.images)
        )
        ones = np.ones(self.features * len(encoders), np.float32)
        mean, gain = (
            np.append(data.normaliser.mean, 0 * ones),
            np.append(data.normaliser.gain, ones),
        )
        return ImageEncoder(mean, gain, space, pixels, encoders, geometry)


def unseen_episodes(has_actions: np.ndarray) -> np.ndarray:
    """Flags those that the shared encoder never trains on, so that they can test a clone."""
    unseen = np.zeros(len(has_actions), bool)
    order = np.random.default_rng(0).permutation(np.flatnonzero(has_actions))
    unseen[order[: (len(order) + 2) // UNSEEN_ONE_IN]] = True
    return unseen


def _sides(data: Trajectories) -> tuple[Weights, Weights]:
    """The steps to train on, and those to test on: of too few episodes, the log's last fifth."""
    unseen = unseen_episodes(data.has_actions)
    first_tested = data.steps - data.steps // UNSEEN_ONE_IN
    if not (
        (data.action_known[:first_tested].any() and data.action_known[first_tested:].any())
        or unseen.any()
    ):
        return data.action_known.__getitem__, data.action_known.__getitem__

    def tested(rows: np.ndarray) -> np.ndarray:
        return unseen[data.episode_of(rows)] if unseen.any() else rows >= first_tested

    return (lambda at: data.action_known[at] & ~tested(at)), (
        lambda at: data.action_known[at] & tested(at)
    )


def _returns(data: Trajectories) -> Weights:
    """Of some rows, standardised."""
    if not data.has_rewards:
        return np.zeros_like
    returns = map_steps(data, lambda part, _: monte_carlo_returns(part, DISCOUNT)[:, None])
    standard = Normaliser.of(returns)
    return lambda rows: standard(returns[rows])[:, 0]


def _sketches(space: ObservationSpace, pixels: Any) -> Array:
    """One step's frames, in coarse cells."""
    sketches, first = [], 0
    for picture in space.images:
        (height, width, _), own = picture.frame, slice(first, first := first + prod(picture.frame))
        down, across = (-(-side // SKETCH_SIDE) for side in (height, width))
        images = pixels[:, own].reshape(len(pixels), height, width, -1)
        images = images[:, : height - height % down, : width - width % across]
        cells = images.reshape(len(pixels), height // down, down, width // across, across, -1)
        sketches.append(cells.mean((2, 4)).reshape(len(pixels), -1))
    return jnp.hstack(sketches)


Networks = TrainState[tuple[PixelPolicy, Layers]]


@dataclass(frozen=True)
class _Step:
    space: ActionSpace
    learning_rate: float

    def __call__(
        self, state: Networks, batch: tuple[StepBatch, Array], context: StepContext
    ) -> tuple[Networks, Array]:
        (scales, decay), (((numbers, frames), actions, legal), returns) = context.constants, batch
        style, (mean, gain) = jnp.ones((len(frames), 1)), scales.pixels
        sketches = _sketches(state.model[0].space, (frames[:, -len(mean) :] - mean) * gain)

        def loss(model: tuple[PixelPolicy, Layers]) -> Array:
            network, decoder = model
            states = network.states(numbers, frames, style, scales)
            fit = log_likelihood(self.space, network.head(states, style), actions, legal, True)
            given_back = apply_layers(decoder, states, jnp)
            total = RETURN_WEIGHT * ((given_back[:, 0] - returns) ** 2).mean() - fit.mean()
            if network.geometry.pooled:
                return total
            misses = ((given_back[:, 1:] - sketches) ** 2).mean()
            return total + misses / ((sketches**2).mean() + 1e-3)

        return state.gradient_step(loss, warmup_cosine(self.learning_rate, context.progress), decay)
