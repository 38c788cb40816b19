"""Each expected value was worked by hand from the formula."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from unbraid.clustering.e_step import EStep, posterior_from
from unbraid.clustering.geometry import separation
from unbraid.data.actions import ActionSpace, Continuous, Discrete
from unbraid.evaluation.statistics import adjusted_rand_index, interval
from unbraid.learners.advantage import advantage_weights, advantages_from
from unbraid.models.distributions import log_likelihood
from unbraid.models.mlp import StyledMLP
from unbraid.policy.layers import apply_layers
from unbraid.training.returns import discounted_sums
from unbraid.training.samplers import resampling_table

TWO_STEPS = np.log([[0.9, 0.3], [0.1, 0.3]])  # [step, style]


def posterior(e_step):
    return posterior_from(e_step.evidence(TWO_STEPS, np.array([2])))[0]


def test_the_exact_posterior_multiplies_probabilities():
    np.testing.assert_allclose(posterior(EStep("exact", 1, 0)), [0.5, 0.5])
    unequal = EStep("exact", 1, 0).evidence(np.log([[0.9, 0.3], [0.2, 0.3]]), np.array([2]))
    np.testing.assert_allclose(posterior_from(unequal), [[2 / 3, 1 / 3]])


def test_the_papers_posterior_adds_probabilities():
    np.testing.assert_allclose(posterior(EStep("paper", 1, 0)), [1 / 1.6, 0.6 / 1.6])


def test_tempering_takes_a_root_of_the_odds_and_occupancy_multiplies_them():
    e_step = EStep("exact", 0.5, 2)
    evidence = e_step.evidence(np.log([[9.0, 1.0]]), np.array([1]))
    evidence = e_step.with_occupancy(evidence, np.log([[1.0, 3.0]]))
    np.testing.assert_allclose(posterior_from(evidence), [[0.25, 0.75]])


def test_a_long_episode_does_not_underflow():
    likelihoods = np.tile([[-50.0, -50.001]], (100_000, 1))
    evidence = EStep("exact", 1, 0).evidence(likelihoods, np.array([100_000]))
    assert np.log(posterior_from(evidence)[0, 1]) == pytest.approx(-100)


def test_discounted_sums_stop_at_each_episodes_end():
    sums = discounted_sums(np.array([1.0, 2, 4, 8, 16]), np.array([3, 2]), 0.5)
    np.testing.assert_allclose(sums, [3, 4, 4, 16, 16])


def test_advantages_bootstrap_from_a_time_out_and_never_from_the_next_episode():
    # The errors r + v'/2 - v are 1 + 2 - 2, 2 + 0 - 4, and 3 + 5 - 6.
    advantages = advantages_from(
        rewards=np.array([1.0, 2, 3]),
        values=np.array([2.0, 4, 6]),
        final_values=np.array([0.0, 10]),
        lengths=np.array([2, 1]),
        discount=0.5,
        td_lambda=0.5,
    )
    np.testing.assert_allclose(advantages, [0.5, -2, 2])


def test_advantage_weights_are_capped():
    weights = advantage_weights(np.array([0, 2 * math.log(3), 1e9]), 2, 20)
    np.testing.assert_allclose(weights, [1, 3, 20])


def test_the_censored_gaussian_gives_a_bound_the_whole_tail_beyond_it():
    space, actions = (
        ActionSpace((1,), (Continuous("a", -1, 1, 0, 1),)),
        np.array([[0.0], [1], [-1]]),
    )
    # A mean of 1, and the raw output that gives a standard deviation of 2.
    outputs = np.tile([1, 2 * np.arctanh((math.log(2) + 1) / 2.5)], (3, 1))
    found = log_likelihood(space, outputs, actions, np.zeros((3, 0), bool))
    inside = math.exp(-1 / 8) / (2 * math.sqrt(2 * math.pi))
    np.testing.assert_allclose(np.exp(found), [inside, 0.5, 0.158655], rtol=1e-5)


def test_the_parts_of_an_action_add_up_and_a_constant_one_counts_for_nothing():
    space = ActionSpace(
        (3,), (Discrete("a", (0, 1)), Continuous("b", 5, 5, 5, 1), Discrete("c", (2, 7)))
    )
    outputs = jnp.array([[9.0, 9.0, 0, math.log(3), 0, 0]])
    actions = jnp.array([[1.0, 0, 0]])
    found = log_likelihood(space, outputs, actions, jnp.zeros((1, 0), bool))
    assert float(found[0]) == pytest.approx(math.log(3 / 4 * 1 / 2))
    only_choice = log_likelihood(space, outputs, actions, jnp.array([[True, True, True, False]]))
    assert float(only_choice[0]) == pytest.approx(math.log(3 / 4))


def test_a_folded_style_computes_what_the_adapted_network_does():
    rng = np.random.default_rng(0)
    blank = StyledMLP.create((3, 5, 2), 4, 2, rng)
    network = jax.tree.map(lambda leaf: jnp.asarray(rng.normal(size=leaf.shape)), blank)
    rows = jnp.asarray(rng.normal(size=(4, 3)))
    folded = [apply_layers(network.merge_adapter(style), rows)[style] for style in range(4)]
    np.testing.assert_allclose(network(rows, jnp.eye(4)), folded, rtol=1e-4, atol=1e-4)


def test_separation_places_each_point_by_a_line_that_is_fitted_to_the_others():
    # The places are -1/3, 3/7, 4/7 and 4/3: means 1/21 and 20/21, and deviations of 8/21.
    points, sides = np.array([[-3.0], [-1], [1], [3]]), np.arange(4) > 1
    assert separation(points, sides) == pytest.approx(19 / 8, abs=0.01)
    assert separation(100 - 7 * points, sides) == pytest.approx(19 / 8, abs=0.01)
    assert separation(points, np.ones(4, bool)) == 0


def test_the_interval_uses_students_t():
    assert interval(np.array([1.0, 3.0])) == pytest.approx(12.7062, abs=1e-4)
    assert interval(np.array([1.0])) is None


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2, st.integers(1, 5)), min_size=2, max_size=20))
def test_weighted_agreement_is_agreement_over_steps(episodes):
    first, second, steps = np.array(episodes).T
    expected = adjusted_rand_score(np.repeat(first, steps), np.repeat(second, steps))
    assert adjusted_rand_index(first, second, steps) == pytest.approx(expected)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=30).filter(lambda each: sum(each) > 1e-3))
def test_rows_are_sampled_in_proportion_to_their_weights(weights):
    table, weights = resampling_table(np.array(weights)), np.array(weights)
    counts = np.bincount(table, minlength=len(weights))
    np.testing.assert_allclose(counts, weights / weights.sum() * len(table), atol=1.01)
    assert not counts[weights == 0].any()
