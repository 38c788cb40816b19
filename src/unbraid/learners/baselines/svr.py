"""Supported value regularisation (Mao et al., 2023), with the details of its authors' code."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from unbraid.data.chunks import gather
from unbraid.learners.baselines.per_style import Critics, StyleJob, q_values
from unbraid.learners.baselines.td3 import TD3, Batch, act, normalised_mean
from unbraid.models.mlp import least
from unbraid.policy.layers import Layers
from unbraid.training.returns import return_range
from unbraid.training.setting_types import NonNegative
from unbraid.training.supervised import RegressionStep
from unbraid.training.train_state import TrainState, warmup_cosine

STD = 0.2
RATIO_RANGE = (0.1, 1e6)
MIN_TERM = -1e4


class SVR(TD3, frozen=True):
    """Adds `penalty · ((Q(s, u) − floor)² − μ(a) / β(a) · (Q(s, a) − floor)²)` to the critic loss.

    μ and β are Gaussians around the policy and a clone, `u` is sampled from μ, and `floor` is the
    lowest possible return. Inside the support, the two terms cancel in expectation.
    """

    name = "svr"
    n_critics = 4

    penalty: NonNegative = 0.001

    def prepare(self, job: StyleJob) -> tuple[Partial, float]:
        """Returns a clone of the style, and the lowest possible return."""
        data, space = job.data, job.data.action_space

        def batch_at(rows: np.ndarray) -> tuple[np.ndarray, None, np.ndarray]:
            return data.states(rows), None, space.to_unit(data.encoded_actions(rows))

        rows = gather(data, batch_at)
        clone = TrainState.of(Partial(act, job.network(len(space.columns))))
        trainer = job.trainer._replace(steps=-(-job.trainer.steps // 2))
        clone = trainer.train("cloning", RegressionStep(1e-3), clone, rows, job.sampler)
        return clone.model, return_range(data, self.discount)[0]

    def regulariser(
        self, critics: Critics, actor: Layers, q: Array, batch: Batch, key: Array
    ) -> Array:
        clone, floor = batch.constants
        means, clone_means = act(actor, batch.states), clone(batch.states)
        samples = (means + STD * jax.random.normal(key, means.shape)).clip(-1, 1)
        sampled_q = q_values(critics, batch.states, samples)
        ratios = importance_ratios(batch.actions, means, clone_means)
        terms = (sampled_q - floor) ** 2 - ratios * (q - floor) ** 2
        return self.penalty * jnp.maximum(terms, MIN_TERM).mean()

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        q = q_values(critics, batch.states, act(actor, batch.states))
        return -normalised_mean(least(q), 2.5)

    def actor_learning_rate(self, progress: Array) -> Array:
        return warmup_cosine(self.learning_rate, progress)


def importance_ratios(actions: Array, means: Array, clone_means: Array) -> Array:
    """Returns μ(a) / β(a) as a geometric mean over the columns, which reduces its variance."""
    logs = ((actions - clone_means) ** 2 - (actions - means) ** 2).mean(1) / (2 * STD**2)
    return jnp.exp(logs.clip(*np.log(RATIO_RANGE)))
