"""InfoGAIL (Li, Song and Ermon, 2017) as SORL ran it: on cloning, with no adversary."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from msgspec import field

from unbraid.clustering.base import Clusterer
from unbraid.clustering.m_step import BATCH_SIZE, LEARNING_RATE
from unbraid.clustering.mixture import HIDDEN, Mixture
from unbraid.data.actions import ActionSpace
from unbraid.data.chunks import gather, map_episodes
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import init_layers
from unbraid.models.policy_model import StepBatch
from unbraid.policy.head import masked, split_outputs
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import Stage, StepContext, batched_map, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import step_sampler
from unbraid.training.setting_types import NonNegative, Steps
from unbraid.training.train_state import TrainState, warmup_cosine

Networks = TrainState[tuple[Layers, Layers]]  # The policy, and what guesses its code.


class InfoGAIL(Clusterer, frozen=True):
    """Maximises `log π(a | s, z) + information · log q(z | s, ã)`, with z at random and ã from π.

    An episode's style is the z that q finds likeliest for its recorded steps.
    """

    name: ClassVar[str] = "infogail"
    fills: ClassVar[bool] = True

    steps: Steps = 4000
    information_weight: NonNegative = field(default=1.0, name="information")

    def labels(
        self, mixture: Mixture, count: int, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        data, space = mixture.data, mixture.data.action_space
        rows, inputs = gather(data, partial(StepBatch.of, data)), data.state_size
        policy = init_layers((inputs + count, *HIDDEN, sum(space.output_sizes)), rng)
        guesser = init_layers((inputs + sum(space.output_sizes[1:]), *HIDDEN, count), rng)
        stage = Stage("learning codes", self.steps, BATCH_SIZE, stage_seed(rng))
        step, networks = (
            _Step(space, count, self.information_weight),
            TrainState.of((policy, guesser)),
        )
        guesser = train(stage, step, networks, rows, step_sampler(data), monitor).model[1]

        def sums(part: Trajectories, _: slice) -> np.ndarray:
            columns = part.states(), space.as_vectors(part.encoded_actions())
            return np.add.reduceat(
                batched_map(partial(_guess, guesser), *columns), part.starts, 0, float
            )

        # Against each code's mean, since recorded actions are not those that q was fitted to.
        guesses = map_episodes(data, sums)
        return (guesses - np.outer(data.lengths, guesses.sum(0) / data.steps)).argmax(1)


@jax.jit
def _guess(guesser: Layers, states: Array, vectors: Array) -> Array:
    return jax.nn.log_softmax(apply_layers(guesser, jnp.hstack([states, vectors]), jnp))


def _drawn_vectors(space: ActionSpace, outputs: Array, key: Array) -> Array:
    """Draws that pass gradients: by reparameterisation, and straight through the choices."""
    mean, log_std, logits = split_outputs(space, outputs, jnp)
    keys = jax.random.split(key, 1 + len(logits))
    amounts = mean + jnp.exp(log_std) * jax.random.normal(keys[0], mean.shape)
    parts = [amounts.clip(*space.bounds) if space.continuous else amounts]
    for scores, own in zip(logits, keys[1:], strict=True):
        soft = jax.nn.softmax(scores + jax.random.gumbel(own, scores.shape))
        hard = jax.nn.one_hot(soft.argmax(1), scores.shape[1])
        parts.append(soft + jax.lax.stop_gradient(hard - soft))
    return jnp.hstack(parts)


@dataclass(frozen=True)
class _Step:
    space: ActionSpace
    count: int
    information_weight: float

    def __call__(
        self, state: Networks, batch: tuple[Array, ...], context: StepContext
    ) -> tuple[Networks, Array]:
        (states, actions, legal), (code_key, action_key) = batch, jax.random.split(context.key)
        codes = jax.nn.one_hot(
            jax.random.randint(code_key, (len(states),), 0, self.count), self.count
        )

        def loss(model: tuple[Layers, Layers]) -> Array:
            outputs = apply_layers(model[0], jnp.hstack([states, codes]), jnp)
            allowed = masked(self.space, outputs, legal, jnp)
            guesses = _guess(model[1], states, _drawn_vectors(self.space, allowed, action_key))
            cloned = log_likelihood(self.space, outputs, actions, legal)
            return -(cloned + self.information_weight * (codes * guesses).sum(1)).mean()

        return state.gradient_step(loss, warmup_cosine(LEARNING_RATE, context.progress))
