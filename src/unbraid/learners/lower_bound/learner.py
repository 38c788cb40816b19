"""Lower-bound penalisation (the lower-bound paper, section 4 and appendix C)."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

import jax
import numpy as np
from msgspec import Meta, field, structs
from scipy.stats import chi2

from unbraid.data.chunks import subsample
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.learners.advantage import Advantage, rewards_differ
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.lower_bound.actor_critic import (
    ActorCriticStep,
    ValueScale,
    expected_distance,
    report_actor,
)
from unbraid.learners.lower_bound.support import cache_support, fit_support, report_coverage
from unbraid.learners.style_selector import ValueData, default_discount_and_n_step, fit_style_values
from unbraid.policy.policy import Policy
from unbraid.policy.residual_actor import ResidualActor
from unbraid.policy.support import Region
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import layers_of
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.returns import return_range, return_scale
from unbraid.training.setting_types import (
    Count,
    Discount,
    Hidden,
    NonNegative,
    Positive,
    Rank,
    Steps,
)

ACTOR_STAGE = "training the actor"
EVALUATION_ROWS = 4096
# The bound falls by this many TD errors over the mean distance between two actions of a style.
LIPSCHITZ_IN_TD_ERRORS = 2.0


class LowerBound(Learner, frozen=True):
    """An actor-critic whose critic is trained towards a lower bound outside the support.

    The critic minimises `(Q(s, a) − TD target)² + penalty · [ã is OOD] · (Q(s, ã) − bound)²`. The
    actor takes the best credible style's action, and adds a residual that maximises Q.
    """

    name = "lower-bound"
    needs_continuous = True
    takes_images = False  # Each style's encoder would give different states.

    steps: Steps | None = None  # type: ignore[assignment]
    hidden: Hidden = (192, 192, 192)
    learning_rate: Positive = 1e-3
    rank: Rank = 9
    form: Literal["anchored", "paper"] = "anchored"
    discount: Discount | None = None
    n_step: Count | None = field(default=None, name="horizon")
    alpha: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    credibility: Annotated[float, Meta(ge=1, le=1e30)] = 10.0
    bound: Literal["lipschitz", "floor"] = "lipschitz"
    lipschitz: NonNegative | None = field(default=None, name="slope")
    penalty: NonNegative = 0.1
    max_residual: NonNegative = field(default=0.5, name="reach")
    residual_penalty: NonNegative = field(default=2.0, name="caution")

    def with_defaults(self, data: Trajectories) -> Self:
        discount, n_step = (0.99, 1) if self.form == "paper" else default_discount_and_n_step(data)
        return structs.replace(
            self,
            steps=self.steps or steps_for_epochs(data.steps, 10, self.batch_size, 2000, 8000),
            discount=discount if self.discount is None else self.discount,
            n_step=self.n_step or n_step,
        )

    def learn(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        advantage = Advantage(
            hidden=self.hidden, batch_size=self.batch_size, rank=self.rank, dial=False
        )
        policies = advantage.with_defaults(data).learn(data, styles, rng, monitor).policies
        sample, episodes = subsample(data, data.chunk_rows, styles.labels, rng)
        if sample is not data:
            monitor.note(f"The actor learns from the {sample.steps:,} steps that fit in --memory.")
            styles = replace(styles, posterior=styles.posterior[episodes], timeline=None)
        # The actor's networks are smaller than the policies, because stage III runs many per step.
        hidden = tuple(max(2 * width // 3, 1) for width in self.hidden[:2])
        steps = steps_for_epochs(sample.steps, 10, self.batch_size, 1000, 8000)
        trainer = Trainer(hidden, steps, self.batch_size, rng, monitor)
        actor = Policy.for_data(sample, self.train_actor(sample, styles, policies, trainer))
        return LearnedPolicies(policies, actor).require_finite(sample)

    def train_actor(
        self, data: Trajectories, styles: Assignment, policies: tuple[Policy, ...], trainer: Trainer
    ) -> ResidualActor:
        assert self.steps and self.n_step and self.discount is not None
        paper, rng, monitor = self.form == "paper", trainer.rng, trainer.monitor

        # Stage I: the support.
        varying_columns = max(int(np.less(*data.action_space.bounds).sum()), 1)
        region = Region(float(chi2.isf(self.alpha, varying_columns)), self.credibility, atanh=paper)
        support, coverage = fit_support(data, styles, region, self.rank, trainer)
        report_coverage(coverage, self.alpha, monitor)

        # Stage II: the styles' values. The paper's form has no takeovers.
        log = ValueData.of(data, styles.labels, self.discount, self.n_step)
        blocks = np.array_split(log.states, 1 + len(log.states) // EVALUATION_ROWS)
        credible = np.concatenate([support.credible(block) for block in blocks])
        values, value_network = fit_style_values(log, credible & (not paper), trainer)
        anchors = () if paper else tuple(map(layers_of, policies))
        cache = cache_support(support, log.states, credible, values, anchors)

        # Stage III: the bound's constants, and then the critic and the actor.
        space, sampler = support.coordinates.space, np.flatnonzero(data.action_known)
        sample = cache.take(rng.choice(sampler, EVALUATION_ROWS))
        means, stds = sample.means[:, 0], sample.stds[:, 0]
        actions = rng.normal(means, stds).clip(*space.bounds)
        distance = float(expected_distance(actions, means, stds, *space.bounds).mean())
        scale = self._scale(data, log.returns, log.lookahead.td_error(cache.values[:, 0]), distance)
        monitor.record(ACTOR_STAGE, **scale._asdict())

        radius = None if paper else self.max_residual * rewards_differ(data) * varying_columns**0.5
        step = ActorCriticStep(
            space, region.threshold, radius, self.penalty, self.residual_penalty, self.learning_rate
        )
        rows = log.lookahead, support.coordinates.transform(data.encoded_actions())
        state = step.init(data.state_size, trainer)
        metrics = partial(step.diagnostics, sample, scale)
        state = trainer._replace(steps=self.steps).train(
            ACTOR_STAGE, step, state, rows, sampler, constants=(cache, scale), metrics=metrics
        )
        report_actor(monitor.records[-1], monitor)
        critics, residual = jax.device_get(state.networks)
        selector = critics[0] if paper else value_network
        return ResidualActor(radius, support, anchors, selector, residual)

    def _scale(
        self, data: Trajectories, returns: np.ndarray, td_error: float, distance: float
    ) -> ValueScale:
        assert self.discount is not None
        unit, multiple = return_scale(returns), 1.0
        if self.form != "paper":
            unit, multiple = max(td_error, 1e-3 * unit), LIPSCHITZ_IN_TD_ERRORS
        slope = multiple * unit / max(distance, 1e-3) if self.lipschitz is None else self.lipschitz
        floor, ceiling = return_range(data, self.discount)
        # A huge reward span leaves only the floor of the bound.
        span = 1e30 if self.bound == "floor" else float(np.ptp(data.step_rewards()))
        return ValueScale(unit, float(returns.mean()), floor, ceiling, span, self.discount * slope)
