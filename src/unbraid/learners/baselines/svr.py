"""Supported value regularisation (Mao et al., 2023), with the details of its authors' release."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.chunks import gather
from unbraid.learners.baselines.per_style import Critics, StyleTraining, q_values
from unbraid.learners.baselines.td3 import TD3, Batch, actions_of, normalised_gain
from unbraid.policy.layers import Layers
from unbraid.training.loop import StepContext, train
from unbraid.training.returns import return_range
from unbraid.training.setting_types import NonNegative
from unbraid.training.train_state import TrainState, warmup_cosine

STD = 0.2
RATIO_RANGE = (0.1, 1e6)
MIN_TERM = -1e4


class SVR(TD3, frozen=True):
    """The critics add `penalty · ((Q(s, u) − floor)² − μ(a) / β(a) · (Q(s, a) − floor)²)`.

    `u` is drawn from μ, a Gaussian about the policy, and β is one about a clone. Where the logs
    have actions, the two terms cancel on average.
    """

    name: ClassVar[str] = "svr"
    critics: ClassVar[int] = 4

    penalty: NonNegative = 0.001

    def prepare(self, training: StyleTraining) -> tuple[Layers, float]:
        data, sizes = training.data, training.sizes._replace(steps=-(-training.sizes.steps // 2))
        space = data.action_space
        rows = gather(data, lambda at: (data.states(at), space.to_unit(data.encoded_actions(at))))
        clone = TrainState.of(training.network(0, len(space.columns)))
        stage = sizes.stage("cloning", training.rng)
        clone = train(stage, _clone_step, clone, rows, training.sampler, training.monitor)
        return clone.model, return_range(data, self.discount)[0]

    def regulariser(
        self, critics: Critics, actor: Layers, values: Array, batch: Batch, key: Array
    ) -> Array:
        clone, floor = batch.extra
        own, usual = actions_of(actor, batch.states), actions_of(clone, batch.states)
        probes = (own + STD * jax.random.normal(key, own.shape)).clip(-1, 1)
        probed = q_values(critics, batch.states, probes)
        ratios = importance_ratios(batch.actions, own, usual)
        terms = (probed - floor) ** 2 - ratios * (values - floor) ** 2
        return self.penalty * jnp.maximum(terms, MIN_TERM).mean()

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        values = q_values(critics, batch.states, actions_of(actor, batch.states))
        return -normalised_gain(values.min(0), 2.5)

    def actor_rate(self, done: Array) -> Array:
        return warmup_cosine(self.learning_rate, done)


def importance_ratios(actions: Array, own: Array, usual: Array) -> Array:
    """Per column, as a geometric mean, which tames them."""
    logs = ((actions - usual) ** 2 - (actions - own) ** 2).mean(1) / (2 * STD**2)
    return jnp.exp(logs.clip(*np.log(RATIO_RANGE)))


def _clone_step(
    state: TrainState[Layers], batch: tuple[Array, Array], context: StepContext
) -> tuple[TrainState[Layers], Array]:
    def loss(layers: Layers) -> Array:
        return ((actions_of(layers, batch[0]) - batch[1]) ** 2).mean()

    return state.gradient_step(loss, warmup_cosine(1e-3, context.progress))
