"""Supported value regularisation (Mao et al., 2023), with the details of its authors' release."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.learners.baselines.per_style import Course, Critics, values_of
from unbraid.learners.baselines.td3 import TD3, Batch, actions_of, normalised_gain
from unbraid.policy.layers import Layers
from unbraid.training.loop import Tick, train
from unbraid.training.returns import return_range
from unbraid.training.setting_types import NonNegative
from unbraid.training.train_state import Trainee, annealed

DEVIATION = 0.2
RATIO_RANGE = (0.1, 1e6)
LEAST_TERM = -1e4


class SVR(TD3, frozen=True, forbid_unknown_fields=True):
    """The critics add `penalty · ((Q(s, u) − floor)² − μ(a) / β(a) · (Q(s, a) − floor)²)`.

    `u` is drawn from μ, a Gaussian about the policy, and β is one about a clone. Where the logs
    have actions, the two terms cancel on average.
    """

    name: ClassVar[str] = "svr"
    critics: ClassVar[int] = 4

    penalty: NonNegative = 0.001

    def prepare(self, course: Course) -> tuple[Layers, float]:
        data, sizes = course.data, course.sizes._replace(steps=-(-course.sizes.steps // 2))
        space = data.action_space
        rows = data.column(
            lambda at: (data.standard_observations(at), space.to_unit(data.encoded_actions(at)))
        )
        clone = Trainee.of(course.network(0, len(space.columns)))
        stage = sizes.stage("cloning", course.rng)
        clone = train(stage, _clone_step, clone, rows, course.draws, course.monitor)
        return clone.model, return_range(data, self.discount)[0]

    def regulariser(
        self, critics: Critics, actor: Layers, values: Array, batch: Batch, key: Array
    ) -> Array:
        clone, floor = batch.extra
        own, usual = actions_of(actor, batch.states), actions_of(clone, batch.states)
        probes = (own + DEVIATION * jax.random.normal(key, own.shape)).clip(-1, 1)
        probed = values_of(critics, batch.states, probes)
        ratios = importance_ratios(batch.actions, own, usual)
        terms = (probed - floor) ** 2 - ratios * (values - floor) ** 2
        return self.penalty * jnp.maximum(terms, LEAST_TERM).mean()

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        values = values_of(critics, batch.states, actions_of(actor, batch.states))
        return -normalised_gain(values.min(0), 2.5)

    def actor_rate(self, done: Array) -> Array:
        return annealed(self.learning_rate, done)


def importance_ratios(actions: Array, own: Array, usual: Array) -> Array:
    """Per column, as a geometric mean, which tames them."""
    logs = ((actions - usual) ** 2 - (actions - own) ** 2).mean(1) / (2 * DEVIATION**2)
    return jnp.exp(logs.clip(*np.log(RATIO_RANGE)))


def _clone_step(
    state: Trainee[Layers], batch: tuple[Array, Array], tick: Tick
) -> tuple[Trainee[Layers], Array]:
    def loss(layers: Layers) -> Array:
        return ((actions_of(layers, batch[0]) - batch[1]) ** 2).mean()

    return state.descend(loss, annealed(1e-3, tick.done))
