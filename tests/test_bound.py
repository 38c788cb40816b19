"""The lower-bound paper's formulas: against sampling, by hand, and on a table of states."""

import numpy as np
import pytest
from scipy.stats import chi2

from unbraid import Trajectories
from unbraid.data.actions import ActionSpace, Continuous
from unbraid.learners.baselines.svr import importance_ratios
from unbraid.learners.lower_bound.bound import expected_distance, lower_bound
from unbraid.learners.lower_bound.falls import charge_falls, fall_cost
from unbraid.learners.lower_bound.stitching import Confirmation
from unbraid.learners.style_selector import ValueData, takeover_returns
from unbraid.policy.residual_actor import shorten
from unbraid.policy.support import credible_styles, z_scores
from unbraid.training.returns import return_range
from unbraid.training.transitions import Lookahead

MEAN, STD = np.array([0.3, -1.2, 0.9]), np.array([0.5, 0.4, 2.0])


def draws(bound):
    return np.random.default_rng(0).normal(MEAN, STD, (400_000, 3)).clip(-bound, bound)


@pytest.mark.parametrize("action", [(0.3, -1, 0.9), (-0.8, 1, 0)])
def test_the_closed_form_distance_is_the_sampled_one(action):
    sampled = np.abs(draws(1e9) - action).sum(1).mean()
    closed = expected_distance(np.array(action), MEAN, STD)
    assert closed == pytest.approx(sampled, rel=0.005)


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.5])
def test_the_region_covers_all_but_alpha_and_more_where_actions_are_clipped(alpha):
    def covered(bound):
        space = ActionSpace((3,), (Continuous("", -bound, bound, 0, 1),) * 3)
        steps = z_scores(draws(bound), MEAN, STD, space)
        return ((steps**2).sum(1) <= chi2.isf(alpha, 3)).mean()

    assert covered(1e9) == pytest.approx(1 - alpha, abs=0.003)
    assert covered(1.0) > 1 - alpha


def test_a_style_is_credible_within_a_factor_of_the_most_likely():
    assert credible_styles(np.log([0.85, 0.09, 0.06]), 10).tolist() == [True, True, False]


def test_the_bound_is_the_best_credible_styles_or_the_floor():
    values, distances = np.array([[10.0, 8, 99]] * 2), np.array([[2.0, 0.5, 0], [9, 9, 0]])
    assert lower_bound(values, distances, np.array([1, 1, 0]), 1, 3, -5).tolist() == [5.5, -5]


def test_a_residual_stays_within_its_radius_in_standard_deviations():
    np.testing.assert_allclose(shorten(np.array([[3e3, 4e3]]), 0.5), [[0.3, 0.4]], rtol=1e-5)


def test_a_gain_is_confirmed_by_the_slope_of_outcomes_and_the_spread_of_stretches():
    gains, stretches = np.array([1.0, -1, 1, -1]), np.array([0, 0, 1, 1])
    confirmed = Confirmation.of(gains, np.array([6.0, 4, 5, 5]), stretches)
    assert confirmed == pytest.approx((0.5, 2**0.5 / 4))
    assert not confirmed.exceeds(0)
    exact = Confirmation.of(gains, 5 + gains / 2, stretches)
    assert (exact.exceeds(0), exact.exceeds(0.5)) == (True, False)
    assert Confirmation(1.4, 0.5).exceeds(0.5)
    assert not Confirmation.of(gains, gains, 0 * stretches).exceeds(0)


def test_svr_weighs_an_action_by_its_nearness_to_the_policy_and_not_the_clone():
    ratios = importance_ratios(np.zeros((2, 1)), np.array([[0.0], [1]]), np.array([[0.2], [0]]))
    np.testing.assert_allclose(ratios, [np.exp(0.5), 0.1], rtol=1e-5)


def two_episodes():
    """Rewards 1, 2, 4 and a true end; then 8, 16 and a time-out."""
    ends = {"terminals": [0, 0, 1, 0, 0], "timeouts": [0, 0, 0, 0, 1]}
    return Trajectories.from_arrays(np.eye(5), np.arange(5) / 7, rewards=2 ** np.arange(5), **ends)


def test_the_lookahead_stays_within_its_episode():
    ahead = Lookahead.of(two_episodes(), np.arange(5), 0.5, n_step=2)
    assert ahead.next_rows.tolist() == [2, 5, 5, 6, 6]
    np.testing.assert_allclose(ahead.rewards, [2, 4, 4, 16, 16])
    assert ahead.discounts.tolist() == [0.25, 0, 0, 0.25, 0.5]
    assert return_range(two_episodes(), 0.5) == (1, 32)


def test_a_fall_costs_900_typical_steps_and_a_time_out_costs_nothing():
    ends, steps = {"terminals": [0, 0, 0, 0, 1], "timeouts": [0, 0, 1, 0, 0]}, np.arange(5) / 7
    data = Trajectories.from_arrays(np.eye(5), steps, rewards=[1, 2, 4, 2, 1], **ends)
    log = ValueData.of(data, np.zeros(2, int), 0.5, 1)
    charged = charge_falls(log, data, 0.5)
    assert fall_cost(data) == 1800
    assert charged.lookahead.rewards.tolist() == [1, 2, 4, 2, -1799]
    assert (log.returns - charged.returns).tolist() == [0, 0, 0, 900, 1800]
    assert charge_falls(log, data, 0.5, 0).lookahead.rewards.tolist() == [0, 0, 0, 0, -1800]


@pytest.mark.parametrize(
    ("rewards", "terminals"),
    [
        ([1, 50, 1, 1, 50], [0, 1, 0, 0, 1]),  # The ending pays.
        ([3, 3, 1, 1, 1], [0, 1, 0, 0, 0]),  # It marks the better episode.
        ([1, 1, 1, 1], [0, 1, 0, 1]),  # It is a time limit.
    ],
)
def test_a_goal_or_a_time_limit_is_not_a_fall(rewards, terminals):
    steps = np.arange(len(rewards))
    ends = {"terminals": terminals, "episode_id": 1 * (steps > 1)}
    assert fall_cost(Trajectories.from_arrays(steps / 3, steps / 7, rewards=rewards, **ends)) == 0


def test_a_lambda_return_bootstraps_from_another_style_with_a_higher_value():
    ahead, values = Lookahead.of(two_episodes(), np.arange(5), 0.5), np.full(7, 10.0)
    assert takeover_returns(ahead, values, values - 1, 0.5).tolist() == [4.875, 5.5, 4, 15.75, 21]
    offers = np.array([0, 0, 30, 0, 0, 0, 0])
    assert takeover_returns(ahead, values, offers, 1.0).tolist() == [9.5, 17, 4, 18.5, 21]


class Table:
    """Six states in a row, and nine actions from left to right, of which the logs know three.

    The action is the chance of a step to the right, and the last state pays the most.
    """

    discount, actions = 0.9, np.linspace(0, 1, 9)
    known = np.abs(actions - 0.375) < 0.2
    rewards = np.linspace(0, 1, 6)[:, None] - 0.7 * actions**2
    right, left = np.eye(6)[[1, 2, 3, 4, 5, 5]], np.eye(6)[[0, 0, 1, 2, 3, 4]]
    moves = actions[:, None] * right[:, None] + (1 - actions[:, None]) * left[:, None]

    def q_of(self, policy):
        steps = np.einsum("sa,sat->st", policy, self.moves)
        values = np.linalg.solve(np.eye(6) - self.discount * steps, (policy * self.rewards).sum(1))
        return self.rewards + self.discount * self.moves @ values, values

    def bound(self):
        behaviour = np.tile(self.known / 3, (6, 1))
        q, values = self.q_of(behaviour)
        slope = 2 * np.abs(np.diff(values)).max()
        distances = np.abs(self.actions[:, None] - self.actions) @ behaviour[0]
        floor = self.rewards.min() / (1 - self.discount)
        arguments = (True, np.ptp(self.rewards), self.discount * slope, floor)
        return np.asarray(lower_bound(values[:, None, None], distances[:, None], *arguments)), q


def test_the_bound_lies_below_the_true_q_and_above_the_floor():
    bound, q = Table().bound()
    assert (bound <= q).all()
    assert bound.max() > -2 > Table.rewards.min() / 0.1


def test_the_penalised_operator_converges_to_the_best_policy_within_the_support():
    table, bound = Table(), Table().bound()[0]

    def fixed_point(q, known):
        for _ in range(300):
            q = np.where(known, table.rewards + table.discount * table.moves @ q.max(1), bound)
        return q

    starts = np.random.default_rng(0).normal(0, 100, (2, 6, 9))
    q, again = (fixed_point(start, table.known) for start in starts)
    np.testing.assert_allclose(q, again, atol=1e-6)
    every = np.flatnonzero(table.known)[np.indices((3,) * 6).reshape(6, -1).T]
    best = max(every, key=lambda chosen: table.q_of(np.eye(9)[chosen])[1].sum())
    assert q.argmax(1).tolist() == best.tolist()
    assert not table.known[fixed_point(q, True).argmax(1)].all()
