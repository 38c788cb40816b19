"""Estimated returns and their checks, on problems whose true returns are known."""

from types import SimpleNamespace

import numpy as np
import pytest

import unbraid
from unbraid.data.timeline import split_episodes_at
from unbraid.evaluation.off_policy.checks import (
    Evidence,
    Recorded,
    checked_estimate,
    uncensored_length,
)
from unbraid.evaluation.off_policy.columns import split_columns
from unbraid.evaluation.off_policy.fitted_returns import FittedReturn
from unbraid.evaluation.off_policy.model_rollouts import Rollouts, Simulator, longest_run
from unbraid.evaluation.off_policy.returns import estimate_returns
from unbraid.policy.mlp import MLP
from unbraid.report.estimates import estimate_tables, stalling_warnings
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
    """`clone` and `policy` are the logits of policies that ignore the state."""

    def constant(logits):
        core = MLP(((np.zeros((data.state_size, len(logits)), np.float32), np.float32(logits)),))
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
    assert abs(walker.mean_return - LIMIT) <= walker.interval < 3
    assert not walker.leaves_data


def test_a_policy_outside_the_logged_actions_is_flagged():
    rng = np.random.default_rng(0)
    actions = (np.arange(3000) % 500 == 0).astype(int)
    data = unbraid.Trajectories.from_arrays(
        rng.normal(size=(3000, 2)), actions, rewards=rng.normal(size=3000), episode_length=10
    )
    usual, rare = estimates(data, np.log([0.998, 0.002]), [0, 1])
    assert (usual.outside, usual.leaves_data, rare.outside, rare.leaves_data) == (0, False, 1, True)
    assert (usual.cannot_tell, rare.cannot_tell, rare.interval) == (None, "new actions", None)
    assert abs(usual.mean_return) <= usual.interval


def test_the_last_reward_of_a_truncated_episode_counts():
    rng = np.random.default_rng(0)
    actions = rng.integers(0, 2, 3000)
    data = unbraid.Trajectories.from_arrays(
        rng.normal(size=(3000, 2)), actions, rewards=actions, episode_length=1
    )
    never, always = estimates(data, [0.1, 0], [0, 1])
    assert (never.mean_return, always.mean_return) == pytest.approx((0, 1), abs=0.05)


def corridor(episodes=300, **more):
    """Each step waits (0) or advances (1) by a tenth. Reaching the end pays 1, and terminates."""
    rng = np.random.default_rng(0)
    moves = rng.random((episodes, 40)) < 0.8
    cells = moves.cumsum(1) - moves
    running, arrives = cells < 10, moves & (cells == 9)
    return unbraid.Trajectories.from_arrays(
        (cells / 10 + rng.uniform(0, 0.01, (episodes, 1)))[running, None],
        moves[running].astype(int),
        rewards=arrives[running] * 1.0,
        terminals=arrives[running],
        episode_id=np.nonzero(running)[0],
        **more,
    )


@pytest.mark.parametrize(("pause", "stalled"), [(12, 0), (40, 1)])
def test_a_short_hesitation_is_no_stall(pause, stalled):
    line = np.tile(np.arange(100.0), 6)[:, None]
    data = unbraid.Trajectories.from_arrays(line, np.arange(600) % 2, episode_length=100)
    moves = iter([0.0] * pause + [0.04] * 100)

    def step(members, states, *_):
        return states + next(moves), np.zeros(len(states)), np.zeros(len(states), bool)

    core = MLP(((np.zeros((1, 2), np.float32), np.zeros(2, np.float32)),))
    policy = unbraid.Policy(data.observation_space, data.normaliser, core, data.action_space)
    dynamics, rng = SimpleNamespace(step=step), np.random.default_rng(0)
    assert Simulator(data, np.zeros(6, int), 0, dynamics, rng).play(policy, 1).stalled == stalled


@pytest.mark.parametrize("history", [1, 2])
def test_a_bot_that_never_moves_is_named_and_gets_no_number(history):
    walker, idler = estimates(corridor(history=history), np.log([0.2, 0.8]), [1, 0])
    assert abs(walker.mean_return - 1) <= walker.interval < 0.2
    assert (walker.mean_length, walker.stalls) == pytest.approx((10, 0), abs=0.5)
    assert idler.cannot_tell
    assert idler.stalls > 0.8 > 0.2 > idler.mean_return

    found = SimpleNamespace(clones=[walker], policies=[idler], actor=None)
    assessment = SimpleNamespace(estimates=found, styles=[SimpleNamespace(return_interval=0)])
    styles = [SimpleNamespace(mean_return=1)]
    manifest = SimpleNamespace(assessment=assessment, styles=styles, ranking=None)
    run = SimpleNamespace(
        manifest=manifest, styles=SimpleNamespace(names=["idler"]), actor=None, best=None
    )
    assert stalling_warnings(run)[0].startswith("The policy of style idler would probably stall")
    (table,) = estimate_tables(run)
    assert ("±" in table.rows[0][2], table.rows[0][3]) == (True, "cannot tell (1)")
    assert table.footnote.startswith("(1) The ")


def test_simulated_policies_obey_the_masks_that_the_model_predicts():
    """Firing (1) pays 1, and is illegal in the next step. The observations do not show that."""
    rng = np.random.default_rng(0)
    fires, legal = np.zeros((2, 300, 10), bool)
    for step in range(10):
        legal[:, step] = ~fires[:, step - 1]
        fires[:, step] = legal[:, step] & (rng.random(300) < 0.5)
    data = unbraid.Trajectories.from_arrays(
        {"noise": rng.normal(size=(3000, 2))},
        fires.ravel().astype(int),
        rewards=fires.ravel() * 1.0,
        action_mask=np.column_stack([np.ones(3000, bool), legal.ravel()]),
        episode_length=10,
    )
    _, eager = estimates(data, [0, 0], [0, 1])
    assert eager.mean_return == pytest.approx(5, abs=0.2)


def test_segments_and_very_few_episodes_cannot_tell():
    whole = corridor(20)
    halves = split_episodes_at(whole, np.union1d(whole.starts, whole.starts + 5))
    assert estimates(halves, [0, 1], [0, 1])[1].cannot_tell == "segments"
    assert estimates(corridor(3), [0, 1], [0, 1])[1].cannot_tell == "few episodes"


def evidence(fitted=50, members=(50, 50, 50), length=10, outside=0, unfinished=0, strayed=0):
    rollouts = Rollouts(np.array(members, float)[:, None], 0.0, length, unfinished, strayed)
    return Evidence(FittedReturn(fitted, 10, outside, False), rollouts)


RECORDED = Recorded(np.full(9, 50.0), mean_length=10, return_range=100, shows_time_limit=False)


def test_an_interval_adds_a_third_of_the_disagreement_to_the_other_errors():
    # The members' standard deviation is 1, and Student's t for three values is 4.303.
    found = checked_estimate(RECORDED, evidence(members=[47] * 3), evidence(66, (59, 60, 61)), True)
    assert found.mean_return == 60
    assert found.interval == pytest.approx((2**2 + 4.303**2 / 3 + 3**2) ** 0.5 + 6 / 3, abs=1e-3)
    assert checked_estimate(RECORDED, evidence(), evidence(), True).interval == 2


@pytest.mark.parametrize(
    ("clone", "policy", "obstacle"),
    [
        (evidence(members=[34] * 3), evidence(), "model fails"),
        (evidence(length=14), evidence(), "model fails"),
        (evidence(fitted=66), evidence(), "fitted Q fails"),
        (evidence(), evidence(outside=0.3), "new actions"),
        (evidence(), evidence(strayed=0.3), "new states"),
        (evidence(), evidence(unfinished=0.2), "no time limit"),
        (evidence(), evidence(fitted=120), "methods disagree"),
        (evidence(), evidence(members=(40, 50, 60)), "imprecise"),
    ],
)
def test_each_failed_check_is_named_and_leaves_no_interval(clone, policy, obstacle):
    found = checked_estimate(RECORDED, clone, policy, True)
    assert (found.cannot_tell, found.interval) == (obstacle, None)


def test_truncated_episodes_count_as_survivors():
    # One of three ends in step 1. Another is truncated there, and the last one lasts for 4 steps.
    terminated = np.array([True, False, False])
    assert uncensored_length(np.array([1, 1, 4]), terminated, 4) == pytest.approx(1 + 3 * 2 / 3)


def test_the_longest_run_of_flags():
    runs = [longest_run(np.array(x, bool)) for x in ([], [0], [1, 0, 1, 1], [1, 1, 1, 0, 1])]
    assert runs == [0, 0, 2, 3]


def test_columns_are_split_into_one_hot_groups_flags_and_continuous_values():
    rng = np.random.default_rng(0)
    cells, flag = np.eye(3)[rng.integers(3, size=200)], rng.integers(2, size=200)
    rows = np.column_stack([flag, cells, np.ones(200), rng.random(200), rng.integers(4, size=200)])
    continuous, variables = split_columns(rows)
    assert continuous.tolist() == [5]
    assert [each.columns.tolist() for each in variables] == [[0], [1, 2, 3], [6]]
    assert np.array_equal(variables[1].one_hot(rows), cells)
