"""The baseline methods, for comparison. SORL (section 5.1) uses hard EM and InfoGAIL."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from msgspec import field, structs

from unbraid.clustering.base import Clusterer
from unbraid.clustering.linear_policies import k_means
from unbraid.clustering.m_step import BATCH_SIZE, HIDDEN, LEARNING_RATE
from unbraid.clustering.mixture import Mixture
from unbraid.data.actions import ActionSpace
from unbraid.data.chunks import gather, map_episodes
from unbraid.data.trajectories import Trajectories
from unbraid.models.distributions import log_likelihood, sample_actions
from unbraid.models.mlp import init_layers
from unbraid.models.policy_model import StepBatch
from unbraid.policy.head import masked
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import Stage, StepContext, batched_map, stage_seed, train
from unbraid.training.samplers import step_sampler
from unbraid.training.setting_types import Count, NonNegative, Steps
from unbraid.training.train_state import TrainState, warmup_cosine

Networks = TrainState[tuple[Layers, Layers]]  # InfoGAIL's policy π and its classifier q of codes.


class KMeans(Clusterer, frozen=True):
    """Runs k-means on each episode's mean state and action."""

    name: ClassVar[str] = "kmeans"
    fills_empty: ClassVar[bool] = True

    def labels(self, mixture: Mixture, count: int) -> np.ndarray:
        def totals(chunk: Trajectories, _: slice) -> np.ndarray:
            columns = chunk.states(), chunk.action_space.as_vectors(chunk.encoded_actions())
            return np.hstack([np.add.reduceat(x, chunk.starts, dtype=float) for x in columns])

        means = map_episodes(mixture.data, totals) / mixture.data.lengths[:, None]
        return k_means(means, count, np.ones(len(means)), mixture.rng)


class HardEM(Clusterer, frozen=True):
    """EM with hard assignments from random splits: SORL's Off-RLPMM, after Wu et al. (2019)."""

    name: ClassVar[str] = "hard-em"
    fills_empty: ClassVar[bool] = True

    n_init: Count = field(default=3, name="starts")
    n_iter: Count = field(default=6, name="rounds")

    def labels(self, mixture: Mixture, count: int) -> np.ndarray:
        mixture.calibrate(np.zeros(mixture.data.episodes, int))
        e_step, players, fits = mixture.e_step, mixture.players, []
        mixture.e_step = structs.replace(e_step, occupancy_weight=0.0)
        for _ in range(self.n_init):
            labels = mixture.rng.permutation(players.max() + 1)[players] % count
            fits.append(mixture.fit(np.eye(count)[labels], True, self.n_iter, hard=True))
        mixture.e_step = e_step
        return max(fits, key=lambda fit: fit.log_likelihood).posterior.argmax(1)


class InfoGAIL(Clusterer, frozen=True):
    """InfoGAIL (Li, Song and Ermon, 2017) as SORL ran it, with cloning in place of the adversary.

    It maximises `log π(a | s, z) + information_weight · log q(z | s, ã)`, for a random code z and
    an action ã sampled from π. An episode's label is its most likely code under q.
    """

    name: ClassVar[str] = "infogail"
    fills_empty: ClassVar[bool] = True

    steps: Steps = 4000
    information_weight: NonNegative = field(default=1.0, name="information")

    def labels(self, mixture: Mixture, count: int) -> np.ndarray:
        data, space, rng = mixture.data, mixture.data.action_space, mixture.rng
        rows = gather(data, partial(StepBatch.of, data))
        policy = init_layers((data.state_size + count, *HIDDEN, sum(space.output_sizes)), rng)
        q = init_layers((data.state_size + sum(space.output_sizes[1:]), *HIDDEN, count), rng)
        stage = Stage("learning codes", self.steps, BATCH_SIZE, stage_seed(rng))
        step, state = _Step(space, count, self.information_weight), TrainState.of((policy, q))
        q = train(stage, step, state, rows, step_sampler(data), mixture.monitor).model[1]

        def totals(chunk: Trajectories, _: slice) -> np.ndarray:
            columns = chunk.states(), space.as_vectors(chunk.encoded_actions())
            log_q = batched_map(partial(_log_q, q), *columns)
            return np.add.reduceat(log_q, chunk.starts, 0, float)

        # q was trained on sampled actions, not on recorded ones, so each code's mean is removed.
        scores = map_episodes(data, totals)
        return (scores - np.outer(data.lengths, scores.sum(0) / data.steps)).argmax(1)


@jax.jit
def _log_q(q: Layers, states: Array, vectors: Array) -> Array:
    return jax.nn.log_softmax(apply_layers(q, jnp.hstack([states, vectors]), jnp))


@dataclass(frozen=True)
class _Step:
    space: ActionSpace
    count: int
    information_weight: float

    def __call__(
        self, state: Networks, batch: tuple[Array, ...], context: StepContext
    ) -> tuple[Networks, Array]:
        states, actions, legal = batch
        code_key, action_key = jax.random.split(context.key)
        ids = jax.random.randint(code_key, (len(states),), 0, self.count)
        codes = jax.nn.one_hot(ids, self.count)

        def loss(model: tuple[Layers, Layers]) -> Array:
            outputs = apply_layers(model[0], jnp.hstack([states, codes]), jnp)
            allowed = masked(self.space, outputs, legal, jnp)
            log_q = _log_q(model[1], states, sample_actions(self.space, allowed, action_key))
            log_pi = log_likelihood(self.space, outputs, actions, legal)
            return -(log_pi + self.information_weight * (codes * log_q).sum(1)).mean()

        return state.gradient_step(loss, warmup_cosine(LEARNING_RATE, context.progress))
