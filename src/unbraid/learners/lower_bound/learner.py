"""The learner `lower-bound`: it reads the log, and chooses one of two ways to train an actor."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, field, structs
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

NARROW = {"alpha": 0.05, "penalty": 0.1, "max_residual": 0.5, "residual_penalty": 2.0}
# A Gaussian's 95% region around uniform actions leaves out the corners, where good policies act.
WIDE = {"alpha": 1e-5, "penalty": 0.01}
NEAR_SIGHT = {"discount": 0.98, "n_step": 1, "residual_penalty": 0.0}
FAR_SIGHT = {"discount": 0.995, "n_step": 3, "residual_penalty": 0.4}  # Errors compound here.
STEPS_PER_COLUMN, STEP_RANGE = 2000, (28_000, 100_000)
STEPS_FOR_SLOPES = 200  # For each pair of columns. A smaller log gets a shorter residual.
PENALTY_SCALE = 1 / 8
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
        sizes = {"hidden": self.hidden, "batch_size": self.batch_size, "rank": self.rank}
        advantage = Advantage(**sizes, dial=False).with_defaults(data)  # type: ignore[arg-type]
        policies = advantage.learn(data, styles, rng, monitor).policies
        sample, episodes = subsample(data, data.chunk_rows, styles.labels, rng)
        if sample is not data:
            monitor.note(f"The actor learns from the {sample.steps:,} steps that fit in --memory.")
            styles = replace(styles, posterior=styles.posterior[episodes], timeline=None)
        anchors, best = tuple(map(layers_of, policies)), best_style(sample, styles) or 0
        rows = np.flatnonzero(sample.per_step(styles.labels == best))
        reach = Reach.of(sample, rows, anchors[best])
        form = self._choose_form(reach, monitor)

        # The actor's networks are smaller than the policies, because each step runs many.
        given = self.hidden
        hidden = HIDDEN if given is None else tuple(max(2 * width // 3, 1) for width in given[:2])
        steps = steps_for_epochs(sample.steps, 10, self.batch_size, 1000, 8000)
        trainer = Trainer(hidden, steps, self.batch_size, rng, monitor)
        values = _defaults(sample, reach, form, steps) | {"hidden": advantage.hidden}
        values |= {key: value for key, value in structs.asdict(self).items() if value is not None}
        used = SimpleNamespace(**values)

        columns = varying_columns(data)
        region = Region(float(chi2.isf(used.alpha, columns)), self.credibility, form == "paper")
        support, coverage = fit_support(sample, styles, region, self.rank, trainer)
        report_coverage(coverage, used.alpha, monitor)

        shared = used.steps, used.discount, used.n_step, PENALTY_SCALE * used.residual_penalty
        training: ActorCritic | Stitching
        if form == "paper":
            floor = self.bound == "floor"
            training = ActorCritic(*shared, self.learning_rate, used.penalty, self.lipschitz, floor)
        else:
            radius = used.max_residual * rewards_differ(data) * columns**0.5
            training = Stitching(*shared, SLOPE_RATE_FACTOR * self.learning_rate, radius, best)
        actor = Policy.for_data(
            sample, training.train(sample, styles.labels, support, anchors, trainer)
        )
        return LearnedPolicies(policies, actor, structs.replace(self, **values)).require_finite(
            sample
        )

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


def _defaults(data: Trajectories, reach: Reach, form: str, steps: int) -> dict[str, Any]:
    discount, n_step = default_discount_and_n_step(data)
    values: dict[str, Any] = {
        "form": form,
        "steps": steps,
        "discount": discount,
        "n_step": n_step,
        **NARROW,
    }
    values["max_residual"] *= min(data.steps / (STEPS_FOR_SLOPES * input_columns(data) ** 2), 1)
    if form == "paper":
        values |= (WIDE if reach.wide else {}) | (FAR_SIGHT if reach.far_sighted else NEAR_SIGHT)
        values["steps"] = default_steps(STEPS_PER_COLUMN * input_columns(data), *STEP_RANGE)
    return values
