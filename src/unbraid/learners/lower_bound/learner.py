"""The learner `lower-bound`: it reads the log, and chooses one of two ways to train an actor."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, field
from scipy.stats import chi2

from unbraid.data.chunks import subsample
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.learners.advantage import Advantage, rewards_differ
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.best_style import best_style
from unbraid.learners.lower_bound.actor_critic import ActorCritic
from unbraid.learners.lower_bound.reach import Reach, input_columns, varying_columns
from unbraid.learners.lower_bound.stitching import Stitching
from unbraid.learners.lower_bound.support import fit_support, report_coverage
from unbraid.learners.style_selector import default_discount_and_n_step
from unbraid.policy.policy import Policy
from unbraid.policy.support import Region
from unbraid.training.budget import default_steps, steps_for_epochs
from unbraid.training.cloning import layers_of
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import (
    Count,
    Discount,
    Hidden,
    NonNegative,
    Positive,
    Rank,
    Steps,
)

# A Gaussian's 95% region around uniform actions leaves out the corners, where good policies act.
ALPHA, WIDE_ALPHA = 0.05, 1e-5
PENALTY, WIDE_PENALTY = 0.1, 0.01
# The actor-critic's discount, n_step and residual_penalty. Far ahead, its errors compound.
NEAR_SIGHT, FAR_SIGHT = (0.98, 1, 0.0), (0.995, 3, 0.2)
STEPS_PER_COLUMN, STEP_RANGE = 2000, (16_000, 100_000)
RESIDUAL_PENALTY, PENALTY_SCALE = 2.0, 1 / 8
SLOPE_RATE_FACTOR = 3
HIDDEN = (128, 128)


class LowerBound(Learner, frozen=True):
    name = "lower-bound"
    needs_continuous = True
    takes_images = False  # Each style's encoder would give different states.
    on_accelerator = Advantage.on_accelerator

    steps: Steps | None = None  # type: ignore[assignment]
    hidden: Hidden | None = None  # type: ignore[assignment]
    learning_rate: Positive = 1e-3
    rank: Rank = 9
    form: Literal["anchored", "paper"] | None = None
    discount: Discount | None = None
    n_step: Count | None = field(default=None, name="horizon")
    alpha: Annotated[float, Meta(gt=0, lt=1)] | None = None
    credibility: Annotated[float, Meta(ge=1, le=1e30)] = 10.0
    bound: Literal["lipschitz", "floor"] = "lipschitz"
    lipschitz: NonNegative | None = field(default=None, name="slope")
    penalty: NonNegative | None = None
    max_residual: NonNegative | None = field(default=None, name="reach")
    residual_penalty: NonNegative | None = field(default=None, name="caution")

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
        anchors, best = tuple(map(layers_of, policies)), best_style(sample, styles) or 0
        rows = np.flatnonzero(sample.per_step(styles.labels == best))
        reach = Reach.of(sample, rows, anchors[best])
        paper = self._choose_form(reach, monitor) == "paper"

        # The actor's networks are smaller than the policies, because each step runs many.
        given = self.hidden
        hidden = HIDDEN if given is None else tuple(max(2 * width // 3, 1) for width in given[:2])
        steps = steps_for_epochs(sample.steps, 10, self.batch_size, 1000, 8000)
        trainer = Trainer(hidden, steps, self.batch_size, rng, monitor)
        alpha = self.alpha or (WIDE_ALPHA if paper and reach.wide else ALPHA)
        region = Region(float(chi2.isf(alpha, varying_columns(data))), self.credibility, paper)
        support, coverage = fit_support(sample, styles, region, self.rank, trainer)
        report_coverage(coverage, alpha, monitor)

        form = self._actor_critic(sample, reach) if paper else self._stitching(sample, steps, best)
        actor = form.train(sample, styles.labels, support, anchors, trainer)
        return LearnedPolicies(policies, Policy.for_data(sample, actor)).require_finite(sample)

    def _choose_form(self, reach: Reach, monitor: Monitor) -> str:
        limits_residual = self.max_residual is not None or self.residual_penalty is not None
        form = self.form or ("paper" if reach.wide and not limits_residual else "anchored")
        monitor.record("choosing the form", form=form, width=reach.width)
        monitor.note(
            f"The best style's actions span {reach.width:.0%} of their range in a typical state. "
            + (
                "An actor-critic chooses freely among them (form=paper)."
                if form == "paper"
                else "The actor stays close to the styles (form=anchored)."
            )
        )
        sets_critic = self.penalty is not None or self.lipschitz is not None
        if form == "anchored" and (sets_critic or self.bound == "floor"):
            monitor.note("That form has no critic, so penalty, bound and lipschitz do nothing.")
        return form

    def _actor_critic(self, data: Trajectories, reach: Reach) -> ActorCritic:
        discount, n_step, residual_penalty = FAR_SIGHT if reach.far_sighted else NEAR_SIGHT
        return ActorCritic(
            self.steps or default_steps(STEPS_PER_COLUMN * input_columns(data), *STEP_RANGE),
            self.learning_rate,
            _given(self.discount, discount),
            self.n_step or n_step,
            _given(self.penalty, WIDE_PENALTY if reach.wide else PENALTY),
            PENALTY_SCALE * _given(self.residual_penalty, residual_penalty),
            self.lipschitz,
            only_floor=self.bound == "floor",
        )

    def _stitching(self, data: Trajectories, steps: int, best: int) -> Stitching:
        discount, n_step = default_discount_and_n_step(data)
        return Stitching(
            self.steps or steps,
            SLOPE_RATE_FACTOR * self.learning_rate,
            _given(self.discount, discount),
            self.n_step or n_step,
            _given(self.max_residual, 0.5) * rewards_differ(data) * varying_columns(data) ** 0.5,
            PENALTY_SCALE * _given(self.residual_penalty, RESIDUAL_PENALTY),
            best,
        )


def _given(setting: float | None, default: float) -> float:
    return default if setting is None else setting
