"""Training on images: the encoder that all styles share, and then each style's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from msgspec import Meta, Struct, structs

from unbraid.data.actions import ActionSpace
from unbraid.data.normaliser import Normaliser
from unbraid.data.observations import ObservationSpace
from unbraid.data.parts import for_steps
from unbraid.data.sight import Sight, layer_sizes
from unbraid.data.trajectories import Trajectories
from unbraid.data.windows import Lazy
from unbraid.nn.adapters import StyledMLP
from unbraid.nn.distributions import log_likelihood
from unbraid.nn.encoder import Scales, SeeingMLP
from unbraid.nn.mlp import new_layers
from unbraid.policy.mlp import MLP
from unbraid.policy.networks import Layers, apply_layers
from unbraid.policy.policy import Policy
from unbraid.training.cloning import CloneStep, draw_styles, weight_decay
from unbraid.training.draws import Draws, draws_by_episode
from unbraid.training.loop import Stage, Tick, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import Trainee, annealed, passes
from unbraid.training.options import Steps
from unbraid.training.transitions import first_returns

BATCH_SIZE = 64
LEARNING_RATE = 2e-3
EPOCHS = 4
STEP_RANGE = (400, 10_000)
HIDDEN = (128,)
UNSEEN_ONE_IN = 5
SKETCH_SIDE = 14
DISCOUNT = 0.97
PROBED_ROWS = 4096
PROBED_BYTES = 2**24
Width = Annotated[int, Meta(ge=1, le=512)]
import os

SKETCH = float(os.environ.get("SK", 1))
DEC = float(os.environ.get("DEC", 1))


class SeenRows(NamedTuple):
    numbers: np.ndarray
    frames: np.ndarray
    actions: Any
    legal: Any
    more: np.ndarray  # The styles' weights or, for the shared encoder, the standardised return.


class Encoder(Struct, frozen=True, forbid_unknown_fields=True):
    """From features, a head clones all actions, and a linear map gives back a sketch of the
    frames and the return. The sketch keeps what no action depends on. Fields: docs/settings.md.
    """

    steps: Steps | None = None
    channels: tuple[Width, Width, Width] = (16, 32, 32)
    features: Width = 64

    def sized_for(self, data: Trajectories) -> Self:
        steps = self.steps or passes(data, EPOCHS, BATCH_SIZE, *STEP_RANGE)
        return structs.replace(self, steps=steps)

    def trained(self, data: Trajectories, rng: np.random.Generator, monitor: Monitor) -> Sight:
        assert self.steps
        probe = rng.permutation(rng.choice(data.steps, min(data.steps, PROBED_ROWS), False))
        sight, space = self._untrained(data, probe, rng), data.observation_space
        sizes = (len(sight.mean), *HIDDEN, sum(data.action_space.output_sizes))
        cells = _sketches(space, sight.pixels.mean[None]).shape[1]
        head = StyledMLP.create(sizes, 1, 0, rng)
        model = SeeingMLP.create(sight, head, rng), new_layers((sizes[0], cells + 1), rng)

        returns, draws = _standard_returns(data), draws_by_episode(data, ~unseen_episodes(data))
        stage = Stage("learning to see", self.steps, BATCH_SIZE, stage_seed(rng))
        step = _SharedStep(space, data.action_space)
        lookup = Scales.of(sight), DEC * weight_decay(len(sight.mean), data.steps)
        rows = _seen_rows(data, lambda at: returns[at])
        network = train(stage, step, Trainee.of(model), rows, draws, monitor, lookup=lookup).model[
            0
        ]

        sight, numbers = network.sight(sight, 0), len(data.normaliser.mean)
        found = Normaliser.of(states_in(sight, data, probe)[:, numbers:])
        mean, gain = (
            np.append(getattr(data.normaliser, name), getattr(found, name))
            for name in ("mean", "gain")
        )
        return replace(sight, mean=mean, gain=gain)

    def _untrained(self, data: Trajectories, probe: np.ndarray, rng: np.random.Generator) -> Sight:
        space = data.observation_space
        frames = data.step_frames(probe[: PROBED_BYTES // space.width + 2])
        mean, sizes = frames.mean(0, np.float32), [prod(each.frame) for each in space.pictures]
        # One gain for an image: a pixel's own would make a rare flicker as loud as the player.
        deviations = [each.std() or 1 for each in np.hsplit(frames - mean, np.cumsum(sizes)[:-1])]
        pixels = Normaliser(mean, np.repeat(1 / np.array(deviations, np.float32), sizes))
        encoders = tuple(
            tuple(
                jax.device_get(new_layers(shape, rng, last_gain=1.0))[0]
                for shape in layer_sizes(each.frame, space.history, self.channels, self.features)
            )
            for each in space.pictures
        )
        ones = np.ones(self.features * len(encoders), np.float32)
        states = np.append(data.normaliser.mean, 0 * ones), np.append(data.normaliser.gain, ones)
        return Sight(*states, space, pixels, encoders)


def unseen_episodes(data: Trajectories) -> np.ndarray:
    """Flags those that the shared encoder never trains on, so that they can test a clone."""
    unseen = np.zeros(data.episodes, bool)
    order = np.random.default_rng(0).permutation(np.flatnonzero(data.has_actions))
    unseen[order[: (len(order) + 2) // UNSEEN_ONE_IN]] = True
    return unseen


def states_in(normaliser: Normaliser, data: Trajectories, rows: np.ndarray) -> np.ndarray:
    """As a policy with that normaliser sees them, which may be through its style's own encoder."""
    if normaliser is data.normaliser or not isinstance(normaliser, Sight):
        return data.standard_observations(rows)
    blocks = np.array_split(rows, 1 + len(rows) * data.observation_space.size // PROBED_BYTES)
    return np.vstack([normaliser.states(*data.numbers_and_frames(block)) for block in blocks])


def seeing_policies(
    data: Trajectories,
    style_weights: np.ndarray,
    head: StyledMLP,
    stage: Stage,
    step: CloneStep,
    draws: Draws,
    decay: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Policy, ...]:
    """Weighted cloning that trains the encoder too. `style_weights` are each episode's."""
    sight, seen, done = data.normaliser, data.observation_space, data.action_space
    assert isinstance(sight, Sight)
    state = Trainee.of(SeeingMLP.create(sight, head, rng))
    rows = _seen_rows(data, lambda at: style_weights[data.owners(at)])
    lookup = Scales.of(sight), decay
    network = train(
        stage, _StyledStep(seen, step), state, rows, draws, monitor, lookup=lookup
    ).model
    return tuple(
        Policy(seen, network.sight(sight, style), MLP(network.head.folded(style)), done)
        for style in range(style_weights.shape[1])
    )


def _seen_rows(data: Trajectories, more: Callable[[np.ndarray], np.ndarray]) -> Lazy:
    def rows_at(rows: np.ndarray) -> SeenRows:
        actions = data.encoded_actions(rows), data.legal_actions(rows)
        return SeenRows(*data.numbers_and_frames(rows), *actions, more(rows).astype(np.float32))

    return Lazy(data.steps, rows_at)


def _standard_returns(data: Trajectories) -> np.ndarray:
    if not data.has_rewards:
        return np.broadcast_to(np.float32(0), data.steps)
    returns = for_steps(data, lambda part, _: first_returns(part, DISCOUNT)[:, None].astype("f"))
    return Normaliser.of(returns)(returns)[:, 0]


def _sketches(space: ObservationSpace, pixels: Array | np.ndarray) -> Array:
    """One step's frames, in coarse cells."""
    sketches, first = [], 0
    for picture in space.pictures:
        (height, width, _), own = picture.frame, slice(first, first := first + prod(picture.frame))
        down, across = (-(-side // SKETCH_SIDE) for side in (height, width))
        images = pixels[:, own].reshape(len(pixels), height, width, -1)
        images = images[:, : height - height % down, : width - width % across]
        cells = images.reshape(len(pixels), height // down, down, width // across, across, -1)
        sketches.append(cells.mean((2, 4)).reshape(len(pixels), -1))
    return jnp.hstack(sketches)


Shared = Trainee[tuple[SeeingMLP, Layers]]


@dataclass(frozen=True)
class _SharedStep:
    seen: ObservationSpace
    done: ActionSpace

    def __call__(self, state: Shared, batch: SeenRows, tick: Tick) -> tuple[Shared, Array]:
        (scales, decay), (numbers, frames, actions, legal, returns) = tick.lookup, batch
        style, (mean, gain) = jnp.ones((len(frames), 1)), scales.pixels
        sketches = _sketches(self.seen, (frames[:, -len(mean) :] - mean) * gain)
        size = (sketches**2).mean() + 1e-3

        def loss(model: tuple[SeeingMLP, Layers]) -> Array:
            states = model[0].states(self.seen, scales, numbers, frames, style)
            fit = log_likelihood(self.done, model[0].head(states, style), actions, legal, True)
            given_back = apply_layers(model[1], states, jnp)
            misses = ((given_back[:, 1:] - sketches) ** 2).mean() / size
            return SKETCH * misses + ((given_back[:, 0] - returns) ** 2).mean() / 4 - fit.mean()

        return state.descend(loss, annealed(LEARNING_RATE, tick.done), decay)


@dataclass(frozen=True)
class _StyledStep:
    seen: ObservationSpace
    cloning: CloneStep

    def __call__(
        self, state: Trainee[SeeingMLP], batch: SeenRows, tick: Tick
    ) -> tuple[Trainee[SeeingMLP], Array]:
        (scales, decay), (numbers, frames, actions, legal, weights) = tick.lookup, batch
        style, cloning = draw_styles(weights, tick.key), self.cloning

        def loss(network: SeeingMLP) -> Array:
            outputs = network.head(network.states(self.seen, scales, numbers, frames, style), style)
            return -log_likelihood(cloning.space, outputs, actions, legal, cloning.balanced).mean()

        return state.descend(loss, annealed(cloning.learning_rate, tick.done), decay)
