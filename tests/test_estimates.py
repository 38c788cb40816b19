"""Fitted Q evaluation, on problems whose true returns are known."""

from types import SimpleNamespace

import numpy as np
import pytest

import unbraid
from unbraid.evaluation.off_policy.returns import estimate_returns
from unbraid.policy.mlp import MLP
from unbraid.training.monitor import Monitor

pytestmark = pytest.mark.training(steps=250)

LIMIT = 20


@pytest.fixture(scope="module")
def cliff():
    """Walking (0) pays 1. Running (1) pays 2 and then falls with chance ¼."""
    rng = np.random.default_rng(0)
    runs = rng.random((3000, LIMIT)) < 0.25
    falls = runs & (rng.random(runs.shape) < 0.25)
    alive = falls.cumsum(1) - falls == 0
    return unbraid.Trajectories.from_arrays(
        rng.normal(size=(alive.sum(), 2)),
        runs[alive].astype(int),
        rewards=1.0 + runs[alive],
        terminals=falls[alive],
        episode_id=np.nonzero(alive)[0],
    )


def estimates(data, clone, policy):
    def constant(logits):
        core = MLP(((np.zeros((2, 2), np.float32), np.float32(logits)),))
        return unbraid.Policy(data.observation_space, data.normaliser, core, data.action_space)

    styles = SimpleNamespace(labels=np.zeros(data.episodes, int), clones=[constant(clone)])
    found = estimate_returns(
        data, styles, [constant(policy)], None, np.random.default_rng(0), Monitor()
    )
    return found.clones[0], found.policies[0]


def test_a_safe_policy_is_estimated_above_a_fast_one_that_terminates_early(cliff):
    walker, runner = estimates(cliff, np.log([0.75, 0.25]), [0, 1])
    assert walker.mean_return == pytest.approx(LIMIT, rel=0.1)
    assert runner.mean_return == pytest.approx(2 * (1 - 0.75**LIMIT) / 0.25, rel=0.15)
    assert (walker.mean_length, runner.mean_length) == pytest.approx((LIMIT, 4), rel=0.2)
    assert 0 < walker.interval < 3
    assert not walker.leaves_data


def test_a_policy_outside_the_logged_actions_is_flagged():
    rng = np.random.default_rng(0)
    actions = (np.arange(3000) % 500 == 0).astype(int)
    data = unbraid.Trajectories.from_arrays(
        rng.normal(size=(3000, 2)), actions, rewards=rng.normal(size=3000), episode_length=10
    )
    usual, rare = estimates(data, np.log([0.998, 0.002]), [0, 1])
    assert (usual.outside, usual.leaves_data, rare.outside, rare.leaves_data) == (0, False, 1, True)
    assert usual.mean_return == pytest.approx(data.returns.mean(), abs=0.1)


def test_the_last_reward_of_a_truncated_episode_counts():
    rng = np.random.default_rng(0)
    actions = rng.integers(0, 2, 3000)
    data = unbraid.Trajectories.from_arrays(
        rng.normal(size=(3000, 2)), actions, rewards=actions, episode_length=1
    )
    never, always = estimates(data, [0.1, 0], [0, 1])
    assert (never.mean_return, always.mean_return) == pytest.approx((0, 1), abs=0.05)
