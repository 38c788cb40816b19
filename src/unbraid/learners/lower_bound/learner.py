"""Lower-bound penalisation, over the styles' support."""

from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import jax
import numpy as np
from msgspec import Meta, field, structs
from scipy.stats import chi2

from unbraid.data.assignment import Assignment
from unbraid.data.chunks import subsample
from unbraid.data.trajectories import Trajectories
from unbraid.learners.advantage import Advantage, rewards_differ
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.lower_bound.actor_critic import (
    ActorCriticStep,
    Known,
    Scales,
    Steps,
    diagnostics,
)
from unbraid.learners.lower_bound.behaviour_policies import coverage, fit_support, held_out_steps
from unbraid.learners.lower_bound.bound import expected_distance
from unbraid.learners.lower_bound.diagnostics import report_actor, report_coverage
from unbraid.learners.lower_bound.support_cache import SupportCache
from unbraid.learners.style_values import default_discount_and_n_step, fit_style_values
from unbraid.policy.layers import Layers
from unbraid.policy.policy import Policy
from unbraid.policy.residual_actor import ResidualActor
from unbraid.policy.support import Region, Support
from unbraid.training import setting_types
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import layers_of
from unbraid.training.loop import Sizes, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import monte_carlo_returns, return_range, return_scale
from unbraid.training.transitions import Lookahead, all_states

PROBED_STEPS = 4096
# How many of the values' own errors the bound falls by, over a recorded action's usual distance.
SLOPE_IN_ERRORS = 2.0


class LowerBound(Learner, frozen=True):
    """An actor-critic whose critic is pulled to a lower bound wherever no style has been.

    Critic: `(Q(s, a) − TD target)² + penalty · [ã outside the support] · (Q(s, ã) − bound)²`.
    Actor: the most promising credible style's action, plus a residual that climbs Q.
    Fields: docs/settings.md.
    """

    name: ClassVar[str] = "lower-bound"
    needs_continuous: ClassVar[bool] = True
    takes_images: ClassVar[bool] = False  # Its anchors would each see states of their own.

    steps: setting_types.Steps | None = None
    hidden: setting_types.Hidden = (192, 192, 192)
    learning_rate: setting_types.Positive = 1e-3
    rank: setting_types.Rank = 9
    form: Literal["anchored", "paper"] = "anchored"
    discount: setting_types.Discount | None = None
    n_step: setting_types.Count | None = field(default=None, name="horizon")
    alpha: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    credibility: Annotated[float, Meta(ge=1, le=1e30)] = 10.0
    bound: Literal["lipschitz", "floor"] = "lipschitz"
    lipschitz: setting_types.NonNegative | None = field(default=None, name="slope")
    penalty: setting_types.NonNegative = 0.1
    max_residual: setting_types.NonNegative = field(default=0.5, name="reach")
    residual_penalty: setting_types.NonNegative = field(default=2.0, name="caution")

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
        assert self.steps and self.n_step and self.discount is not None
        own = Advantage(hidden=self.hidden, batch_size=self.batch_size, rank=self.rank)
        policies = own.with_defaults(data).learn(data, styles, rng, monitor).policies
        sample, episodes = subsample(data, data.chunk_rows, styles.labels, rng)
        if sample is not data:
            monitor.note(f"The actor learns from the {sample.steps:,} steps that --memory holds.")
            styles = replace(styles, posterior=styles.posterior[episodes], timeline=None)
            data = sample
        paper = self.form == "paper"
        # Narrower and shallower than the policies, since the last stage runs many at each step.
        hidden = tuple(max(2 * width // 3, 1) for width in self.hidden[:2])
        sizes = Sizes(
            hidden, steps_for_epochs(data.steps, 10, self.batch_size, 1000, 8000), self.batch_size
        )
        support = self._support(data, styles, sizes, rng, monitor)

        states, transitions = (
            all_states(data),
            Lookahead.of(data, np.arange(data.steps), self.discount, self.n_step),
        )
        blocks = np.array_split(states, 1 + len(states) // PROBED_STEPS)
        credible = np.concatenate([support.credible(block) for block in blocks])
        labels = np.append(data.per_step(styles.labels), styles.labels)
        returns, takers = monte_carlo_returns(data, self.discount), credible & (not paper)
        # An episode without a single action has no style to speak for.
        counted = data.per_step(data.has_actions)
        values, value_network = fit_style_values(
            states, labels, takers, counted, transitions, returns, sizes, rng, monitor
        )
        anchors = () if paper else tuple(map(layers_of, policies))
        cache = SupportCache.of(states, credible, support, values, anchors)

        rows = Steps(transitions, support.coordinates.of(data.encoded_actions()))
        radius = None if paper else self.max_residual * rewards_differ(data) * _varying(data) ** 0.5
        sizes = sizes._replace(steps=self.steps)
        critic, residual = self._actor(data, support, cache, rows, radius, sizes, rng, monitor)
        network = ResidualActor(
            radius, support, anchors, critic if paper else value_network, residual
        )
        actor = Policy.for_data(data, network)
        return LearnedPolicies(policies, actor).require_finite(data)

    def _support(
        self,
        data: Trajectories,
        styles: Assignment,
        sizes: Sizes,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> Support:
        threshold = float(chi2.isf(self.alpha, _varying(data)))
        region = Region(threshold, self.credibility, atanh=self.form == "paper")
        held_out = held_out_steps(data, styles, rng)
        support = fit_support(data, styles, region, held_out, sizes, self.rank, rng, monitor)
        probed = rng.permutation(np.flatnonzero(held_out))[: 4 * PROBED_STEPS]
        covered = coverage(support, data, probed) if len(probed) else None
        report_coverage(covered, self.alpha, monitor)
        return support

    def _actor(
        self,
        data: Trajectories,
        support: Support,
        cache: SupportCache,
        rows: Steps,
        radius: float | None,
        sizes: Sizes,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> tuple[Layers, Layers]:
        """A critic, and the residual."""
        space, sampler = support.coordinates.space, np.flatnonzero(data.action_known)
        probe = cache.at(rng.choice(sampler, PROBED_STEPS))
        means, stds = probe.means[:, 0], probe.stds[:, 0]
        drawn = rng.normal(means, stds).clip(*space.bounds)
        usual = float(expected_distance(drawn, means, stds, *space.bounds).mean())
        scales = self._scales(data, rows.transitions.td_error(cache.values[:, 0]), usual)
        monitor.record("training the actor", **scales._asdict())
        weights = (self.penalty, self.residual_penalty, self.learning_rate)
        step = ActorCriticStep(space, support.region.threshold, radius, *weights)
        state = step.new(data.state_size, sizes.hidden, rng)
        stage, watch = (
            sizes.stage("training the actor", rng),
            partial(diagnostics, step, probe, scales),
        )
        known = Known(cache, scales)
        state = train(stage, step, state, rows, sampler, monitor, constants=known, watch=watch)
        report_actor(monitor.records[-1], monitor)
        critics, residual = jax.device_get(state.networks)
        return critics[0], residual

    def _scales(self, data: Trajectories, error: float, usual_distance: float) -> Scales:
        assert self.discount is not None
        returns = monte_carlo_returns(data, self.discount)
        unit = (
            return_scale(returns)
            if self.form == "paper"
            else max(error, 1e-3 * return_scale(returns))
        )
        errors = 1.0 if self.form == "paper" else SLOPE_IN_ERRORS
        slope = (
            errors * unit / max(usual_distance, 1e-3) if self.lipschitz is None else self.lipschitz
        )
        floor, ceiling = return_range(data, self.discount)
        # With a span that nothing can pay for, only the floor is left of the bound.
        span = 1e30 if self.bound == "floor" else float(np.ptp(data.step_rewards()))
        return Scales(unit, float(returns.mean()), floor, ceiling, span, self.discount * slope)


def _varying(data: Trajectories) -> int:
    return max(int(np.less(*data.action_space.bounds).sum()), 1)
