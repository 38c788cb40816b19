"""Forward-backward, and the segments that its posterior cuts a log into."""

from itertools import pairwise, product
from types import SimpleNamespace

import kinds
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid
from unbraid.clustering.switching.forward_backward import (
    BLOCK_STEPS,
    forward_backward,
    log_evidence,
)
from unbraid.clustering.switching.transition_matrix import estimate_transitions, sticky
from unbraid.data.timeline import LEVELS, Timeline, segments_of, split_episodes_at
from unbraid.learners.best_style import best_style, episode_returns
from unbraid.training.transitions import Lookahead, Transitions

LENGTHS = st.lists(st.integers(1, 4), min_size=1, max_size=3)


def test_two_steps_worked_by_hand():
    # The paths 00, 01, 10 and 11 weigh 0.18, 0.1, 0.02 and 0.4, times the first step's 1/2.
    fits, moves = np.array([[1, 0.5], [0.2, 1]]), np.array([[0.9, 0.1], [0.2, 0.8]])
    found = forward_backward(np.log(fits), np.array([2]), moves)
    assert found.posterior == pytest.approx(np.array([[0.28, 0.42], [0.2, 0.5]]) / 0.7)
    assert found.counts == pytest.approx(np.array([[0.18, 0.1], [0.02, 0.4]]) / 0.7)
    assert log_evidence(np.log(fits), np.array([2]), moves) == pytest.approx(np.log(0.35))


@given(LENGTHS, st.integers(0, 100))
def test_it_equals_the_sum_over_every_path(lengths, seed):
    rng = np.random.default_rng(seed)
    fits, moves = rng.uniform(0.01, 1, (sum(lengths), 3)), rng.dirichlet(np.ones(3), 3)
    posterior, counts = np.zeros_like(fits), np.zeros((3, 3))
    for rows in np.split(np.arange(len(fits)), np.cumsum(lengths)[:-1]):
        paths = list(product(range(3), repeat=len(rows)))
        weights = [fits[rows, p].prod() * np.prod([moves[at] for at in pairwise(p)]) for p in paths]
        for path, weight in zip(paths, weights / np.sum(weights), strict=True):
            posterior[rows, path] += weight
            for pair in pairwise(path):
                counts[pair] += weight
    found = forward_backward(np.log(fits), np.array(lengths), moves)
    assert found.posterior == pytest.approx(posterior, abs=1e-5)
    assert found.counts == pytest.approx(counts, abs=1e-5)


def test_a_belief_is_carried_from_block_to_block_both_ways():
    emissions = np.zeros((2 * BLOCK_STEPS, 2))
    emissions[[BLOCK_STEPS - 1, -1], 1] = -10
    found = forward_backward(emissions, np.array([len(emissions)]), sticky(2, 1e-7))
    assert found.posterior[:, 0].min() > 0.99


def test_transitions_have_a_pseudo_count_and_stay_sticky():
    found = estimate_transitions(np.array([[96.0, 3], [5, 4]]), min_stay=10)
    assert found == pytest.approx(np.array([[0.96, 0.04], [0.1, 0.9]]))


@given(LENGTHS, st.integers(0, 100))
def test_segments_cover_every_step_with_its_most_likely_style(lengths, seed):
    rng = np.random.default_rng(seed)
    posterior = np.repeat(rng.dirichlet(np.ones(3), 4), 3, 0)[: sum(lengths)]
    timeline = Timeline.of_steps(np.array(lengths), posterior)
    segments, steps = timeline.segments, []
    for episode, start, stop in zip(segments.episode, segments.start, segments.stop, strict=True):
        steps += [(episode, step) for step in range(start, stop)]
    assert steps == [(episode, step) for episode, n in enumerate(lengths) for step in range(n)]
    assert (np.repeat(segments.style, segments.stop - segments.start) == posterior.argmax(1)).all()
    assert ((np.diff(segments.style) != 0) | (np.diff(segments.episode) != 0)).all()
    assert timeline.at(np.arange(len(posterior))) == pytest.approx(posterior, abs=1 / LEVELS)
    assert timeline.episode_posterior[0] == pytest.approx(posterior[: lengths[0]].mean(0))


@pytest.fixture
def cut():
    """Episodes of 4 and 2 steps that really end. The first is cut after one step."""
    states = np.arange(6.0)
    data = unbraid.Trajectories.from_arrays(
        states, states / 7, rewards=[1, 5, 5, 5, 1, 1], terminals=[0, 0, 0, 1, 0, 1], history=2
    )
    return data, split_episodes_at(data, np.array([0, 1, 4]))


def test_a_switch_truncates_a_segment_and_excludes_later_rewards(cut):
    data, pieces = cut
    assert pieces.terminated.tolist() == [False, True, True]
    assert np.array_equal(pieces.states(), data.states())
    steps = Transitions.of(pieces, np.arange(6), 0.5)
    assert np.array_equal(steps.next_states[0], data.states()[1])
    assert steps.discounts.tolist() == [0.5, 0.5, 0.5, 0, 0.5, 0]
    ahead = Lookahead.of(pieces, np.arange(6), 0.5, n_step=3)
    assert (ahead.rewards[0], ahead.discounts[0], ahead.next_rows[0]) == (1, 0.5, 6)
    assert np.array_equal(pieces.subset(np.array([0, 2])).final_states()[0], steps.next_states[0])


def test_a_styles_return_is_scaled_by_its_fraction_of_the_episodes(cut):
    labels = np.array([0, 1, 0])
    returns = episode_returns(cut[1], labels)
    assert (returns[labels == 0].mean(), returns[1]) == pytest.approx((3 / 1.25, 15 / 0.75))
    assert best_style(cut[1], SimpleNamespace(labels=labels)) == 1


def test_a_final_score_is_divided_among_the_segments():
    steps = np.arange(4.0)
    data = unbraid.Trajectories.from_arrays(
        steps, steps / 7, rewards=[0, 0, 0, 8], terminals=[0, 0, 0, 1]
    )
    pieces = segments_of(data, np.array([0, 3]))
    assert (pieces.returns.tolist(), pieces.terminated.all()) == ([6, 2], True)


def test_the_step_before_a_switch_is_followed_by_what_was_legal_after_it():
    data = kinds.masked(np.random.default_rng(0), rewards=np.ones(60))
    whole, pieces = (
        Transitions.of(each, np.arange(60), 0.5)
        for each in (data, split_episodes_at(data, np.arange(60)))
    )
    assert np.array_equal(pieces.next_legal, whole.next_legal)
