"""Lower-bound penalisation, over the styles' support."""

from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import jax
import numpy as np
from msgspec import Meta, structs
from scipy.stats import chi2

from unbraid.clustering.styles import Styles
from unbraid.data.chunks import sample_of
from unbraid.data.trajectories import Trajectories
from unbraid.learners.advantage import Advantage, rewards_differ
from unbraid.learners.base import Learned, Learner
from unbraid.learners.lower_bound.actor_critic import ActorCriticStep, Known, Scales, Steps, signs
from unbraid.learners.lower_bound.behaviour_policies import coverage, fit_support, held_out_steps
from unbraid.learners.lower_bound.bound import expected_distance
from unbraid.learners.lower_bound.diagnostics import report_actor, report_coverage
from unbraid.learners.lower_bound.support_cache import Atlas
from unbraid.learners.style_values import fit_style_values, outlook_of
from unbraid.policy.layers import Layers
from unbraid.policy.policy import Policy
from unbraid.policy.residual_actor import Actor, ActorDescription
from unbraid.policy.support import Region, Support
from unbraid.training import setting_types
from unbraid.training.cloning import layers_of
from unbraid.training.loop import Sizes, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import (
    Transitions,
    all_states,
    first_returns,
    return_range,
    spread_of,
)
from unbraid.training.train_state import passes

PROBED_STEPS = 4096
# How many of the values' own errors the bound falls by, over a recorded action's usual distance.
SLOPE_IN_ERRORS = 2.0


class LowerBound(Learner, frozen=True, forbid_unknown_fields=True):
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
    batch_size: setting_types.BatchSize = 256
    learning_rate: setting_types.Positive = 1e-3
    rank: setting_types.Rank = 9
    form: Literal["anchored", "paper"] = "anchored"
    discount: setting_types.Discount | None = None
    horizon: setting_types.Count | None = None
    alpha: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    credibility: Annotated[float, Meta(ge=1, le=1e30)] = 10.0
    bound: Literal["lipschitz", "floor"] = "lipschitz"
    slope: setting_types.NonNegative | None = None
    penalty: setting_types.NonNegative = 0.1
    reach: setting_types.NonNegative = 0.5
    caution: setting_types.NonNegative = 2.0

    def sized_for(self, data: Trajectories) -> Self:
        discount, horizon = (0.99, 1) if self.form == "paper" else outlook_of(data)
        return structs.replace(
            self,
            steps=self.steps or passes(data, 10, self.batch_size, 2000, 8000),
            discount=discount if self.discount is None else self.discount,
            horizon=self.horizon or horizon,
        )

    def learn(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> Learned:
        assert self.steps and self.horizon and self.discount is not None
        own = Advantage(hidden=self.hidden, batch_size=self.batch_size, rank=self.rank)
        policies = own.sized_for(data).learn(data, styles, rng, monitor).policies
        sample, episodes = sample_of(data, data.rows_at_once, styles.labels, rng)
        if sample is not data:
            monitor.note(f"The actor learns from the {sample.steps:,} steps that --memory holds.")
            styles = replace(styles, posterior=styles.posterior[episodes], timeline=None)
            data = sample
        paper = self.form == "paper"
        # Narrower and shallower than the policies, since the last stage runs many at each step.
        hidden = tuple(max(2 * width // 3, 1) for width in self.hidden[:2])
        sizes = Sizes(hidden, passes(data, 10, self.batch_size, 1000, 8000), self.batch_size)
        support = self._support(data, styles, sizes, rng, monitor)

        states, transitions = all_states(data), Transitions.of(data, self.discount, self.horizon)
        blocks = np.array_split(states, 1 + len(states) // PROBED_STEPS)
        credible = np.concatenate([support.credible(block) for block in blocks])
        labels = np.append(data.per_step(styles.labels), styles.labels)
        returns, takers = first_returns(data, self.discount), credible & (not paper)
        # An episode without a single action has no style to speak for.
        counted = data.per_step(data.has_actions)
        values, chooser = fit_style_values(
            states, labels, takers, counted, transitions, returns, sizes, rng, monitor
        )
        anchors = () if paper else tuple(map(layers_of, policies))
        atlas = Atlas.of(states, credible, support, values, anchors)

        rows = Steps(transitions, support.coordinates.of(data.encoded_actions()))
        radius = None if paper else self.reach * rewards_differ(data) * _varying(data) ** 0.5
        sizes = sizes._replace(steps=self.steps)
        critic, residual = self._actor(data, support, atlas, rows, radius, sizes, rng, monitor)
        described = ActorDescription(support.region, radius)
        core = Actor(described, support, anchors, critic if paper else chooser, residual)
        actor = Policy(data.observation_space, data.normaliser, core, data.action_space)
        return Learned(policies, actor).require_finite(data)

    def _support(
        self,
        data: Trajectories,
        styles: Styles,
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
        atlas: Atlas,
        rows: Steps,
        radius: float | None,
        sizes: Sizes,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> tuple[Layers, Layers]:
        """A critic, and the residual."""
        space, draws = support.coordinates.space, np.flatnonzero(data.acted)
        probe = atlas.at(rng.choice(draws, PROBED_STEPS))
        means, deviations = probe.means[:, 0], probe.deviations[:, 0]
        drawn = rng.normal(means, deviations).clip(*space.bounds)
        usual = float(expected_distance(drawn, means, deviations, *space.bounds).mean())
        scales = self._scales(data, rows.transitions.error_of(atlas.values[:, 0]), usual)
        monitor.record("training the actor", **scales._asdict())
        weights = (self.penalty, self.caution, self.learning_rate)
        step = ActorCriticStep(space, support.region.threshold, radius, *weights)
        state = step.new(data.state_size, sizes.hidden, rng)
        stage, watch = sizes.stage("training the actor", rng), partial(signs, step, probe, scales)
        known = Known(atlas, scales)
        state = train(stage, step, state, rows, draws, monitor, lookup=known, watch=watch)
        report_actor(monitor.records[-1], monitor)
        critics, residual = jax.device_get(state.networks)
        return critics[0], residual

    def _scales(self, data: Trajectories, error: float, usual_distance: float) -> Scales:
        assert self.discount is not None
        returns = first_returns(data, self.discount)
        unit = spread_of(returns) if self.form == "paper" else max(error, 1e-3 * spread_of(returns))
        errors = 1.0 if self.form == "paper" else SLOPE_IN_ERRORS
        slope = errors * unit / max(usual_distance, 1e-3) if self.slope is None else self.slope
        floor, ceiling = return_range(data, self.discount)
        # With a span that nothing can pay for, only the floor is left of the bound.
        span = 1e30 if self.bound == "floor" else float(np.ptp(data.step_rewards()))
        return Scales(unit, float(returns.mean()), floor, ceiling, span, self.discount * slope)


def _varying(data: Trajectories) -> int:
    return max(int(np.less(*data.action_space.bounds).sum()), 1)
