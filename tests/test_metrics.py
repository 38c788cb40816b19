"""The metrics' formulas, against values worked by hand."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kinds import untrained
from sklearn.metrics import normalized_mutual_info_score

import unbraid
from unbraid.data.actions import ActionSpace, Continuous, Discrete
from unbraid.evaluation import diversity
from unbraid.evaluation.consistency import consistency
from unbraid.evaluation.off_policy.fitted_q import TD_LAMBDA, cap_length, eligibility_traces
from unbraid.evaluation.rollouts import roll_out
from unbraid.evaluation.statistics import (
    normalised_mutual_information,
)
from unbraid.evaluation.verdict import find_confounders


def test_skill_is_the_mean_area_of_the_parallelograms():
    assert diversity.skill([np.array([[2.0, 0], [4, 0]]), np.array([[1.0, 3]])]) == 9
    assert diversity.skill([np.array([[1.0, 0, 0, 0]]), np.array([[5.0, 0, 3, 4]])]) == 5


def test_reward_components_are_the_entries_that_add_up():
    totals = {"x": np.array([5.0, 1]), "run": np.array([3.0, 4]), "cost": np.array([-1.0, -3])}
    assert diversity.reward_components(np.array([2.0, 1]), totals) == ("run", "cost")
    assert diversity.reward_components(np.array([3.0, 4]), totals) == ()


def test_transport_matches_points_whatever_their_order():
    first, second = np.array([[0.0], [10]]), np.array([[13.0], [1]])
    assert diversity.transport_distance(first, second) == 2
    corners = np.array([[[[0, 0, 9]], [[0, 3, -9]]], [[[4, 0, 0]], [[4, 3, 0]]]], float)
    found = diversity.transport(corners, 2, np.random.default_rng(0))
    assert found == pytest.approx(4.5 / 3 - 1, abs=0.03)


@pytest.mark.parametrize(("shift", "accuracy"), [(0, 0.5), (1, 1)])
def test_discrimination_is_chance_for_equal_styles(shift, accuracy):
    rng = np.random.default_rng(0)
    episodes = [rng.normal(mean, 1, (size, 30, 2)) for mean, size in ((0, 150), (shift, 50))]
    assert diversity.discrimination(episodes, rng) == pytest.approx(accuracy, abs=0.1)


def test_consistency_of_a_hybrid_action():
    space = ActionSpace((2,), (Continuous("a", -8, 8, 0, 2), Discrete("b", (0, 1))))
    recorded, foreseen = np.array([[1.0, 0], [-1, 1]]), np.array([[0.5, 0], [-0.5, 0]])
    found = consistency(space, recorded, foreseen, np.array([-1.0, -3]))
    assert (found.accuracy, found.explained_variance) == (0.5, 0.75)
    assert found.log_likelihood == pytest.approx(-2 - np.log(2))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 5)), min_size=1))
def test_a_weight_counts_as_that_many_episodes_in_nmi(rows):
    first, second, weights = np.transpose(rows)
    expected = normalized_mutual_info_score(np.repeat(first, weights), np.repeat(second, weights))
    assert normalised_mutual_information(first, second, weights) == pytest.approx(
        expected, abs=1e-9
    )


def test_an_eligibility_trace_is_reset_for_each_episode():
    found = eligibility_traces(
        np.array([[1.0], [2], [5], [1]]), np.array([True, False, True, False])
    )
    assert found.ravel() == pytest.approx([1, 2 + TD_LAMBDA, 5, 1 + 5 * TD_LAMBDA])


def test_a_length_keeps_its_order_and_stays_within_the_horizon():
    assert [cap_length(each, 100, 200) for each in (50, 170, 200, 440)] == [50, 170, 185, 197]


def test_a_column_that_leaks_the_style_is_found_and_a_player_column_is_not_suspected():
    labels = np.arange(12) % 2
    episodes = np.repeat(np.arange(12), 2 + 3 * labels)
    seen = {"goal": np.array(["cup", "lid"])[labels[episodes]], "x": np.arange(len(episodes))}
    metadata = {"task_id": labels, "player": labels, "file": range(12), "level": np.arange(12) // 6}
    data = unbraid.Trajectories.from_arrays(seen, seen["x"], episode_id=episodes, metadata=metadata)
    assert [each.column for each in find_confounders(labels, data)] == [None, "task_id", "goal"]


def test_batched_rollouts_have_the_returns_of_single_rollouts(arrays):
    data = unbraid.Trajectories.from_arrays(**arrays, history=2)
    policy = untrained(data, np.random.default_rng(0))
    envs = [gymnasium.make("Pendulum-v1", max_episode_steps=limit) for limit in (5, 5)]
    together = {each.number: each.total_reward for each in roll_out(policy, envs, [7, 8, 9])}
    for number, start in enumerate([7, 8, 9]):
        player, observation, earned = policy.player(), envs[0].reset(seed=start)[0], 0
        for _ in range(5):
            observation, reward, *_ = envs[0].step(player.act(observation))
            earned += reward
        assert together[number] == pytest.approx(earned, rel=1e-5)
