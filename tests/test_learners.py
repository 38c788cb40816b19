import numpy as np
import pytest
import synthetic
from kinds import known_styles

import unbraid
from unbraid.api.plan import Plan
from unbraid.learners.advantage import Advantage
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor

pytestmark = pytest.mark.training(steps=400)

SMALL = {"hidden": (32, 32), "batch_size": 64, "learning_rate": 0.005}


def fitted(data, labels=None, settings=(), **options):
    styles, settings = known_styles(data, labels), SMALL | dict(settings)
    return unbraid.fit(data, styles=styles, settings=settings, progress=False, **options)


def delayed_choice(rng):
    """Id 7 at the first step is rare, and pays two steps later. The state remembers it."""
    first = np.where(rng.random(600) < 0.35, 7, -2)
    actions = np.stack([first, np.full(600, -2), np.full(600, -2)], 1)
    time = np.tile(np.arange(3.0), (600, 1))
    took = (first == 7)[:, None]
    rewards = 1.0 * (took & (time == 2))
    return synthetic.as_data(np.stack([time, took & (time > 0)], 2), actions, rewards, True)


@pytest.mark.parametrize(
    ("learner", "settings", "choice"),
    [("bc", {}, -2), ("advantage", {}, 7), ("advantage", {"advantage": "per-style"}, 7)],
)
def test_cloning_takes_the_frequent_action_and_advantage_the_rewarded_one(
    learner, settings, choice
):
    run = fitted(delayed_choice(np.random.default_rng(0)), learner=learner, settings=settings)
    assert run.policy("best").act([0, 0]) == choice


def test_a_continuous_policy_moves_towards_the_reward_in_the_users_units():
    rng = np.random.default_rng(0)
    actions = rng.uniform(0, 100, (3000, 1, 1))
    data = synthetic.as_data(rng.normal(size=(3000, 1, 2)), actions, actions[..., 0], True)
    states = rng.normal(size=(50, 2))
    assert fitted(data, learner="bc").policy(0).act(states).mean() == pytest.approx(50, abs=5)
    assert 65 < fitted(data).policy(0).act(states).mean() < 100


def test_each_policy_keeps_its_style_and_the_best_has_the_highest_return():
    rng = np.random.default_rng(0)
    signs = np.repeat([1, -1], [30, 20])[:, None]
    states = rng.normal(size=(50, 40, 1))
    actions = signs[..., None] * states + rng.normal(0, 0.1, states.shape)
    data = synthetic.as_data(states, actions, rng.normal(-signs, 1, (50, 40)))
    run = fitted(data, np.repeat([0, 1], [30, 20]))
    assert [run.policy(style).act([1.0])[0] for style in (0, 1)] == pytest.approx([1, -1], abs=0.2)
    assert run.best == 1
    assert run.policy("best") is run.policy(1)


def test_a_saturated_action_is_learned_at_its_bound():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(40, 50, 1))
    actions = (3 * states + rng.normal(0, 0.5, states.shape)).clip(-1, 1)
    policy = fitted(synthetic.as_data(states, actions)).policy(0)
    assert policy.act([[1.0], [-1.0]]).ravel().tolist() == [1, -1]


def test_sampling_follows_the_logs_frequencies_and_a_mask_overrules_them():
    policy = fitted(delayed_choice(np.random.default_rng(0)), learner="bc").policy(0)
    starts = np.zeros((4000, 2))
    draws = policy.act(starts, sample=True, seed=1)
    assert (draws == 7).mean() == pytest.approx(0.35, abs=0.07)
    assert np.array_equal(draws, policy.act(starts, sample=True, seed=1))
    assert set(policy.act(starts, mask=[False, True], sample=True)) == {7}


@pytest.mark.parametrize("terminal", [True, False])
def test_values_bootstrap_after_truncation_and_not_after_termination(terminal):
    # Each step pays 1 in the one state. After a true end the last step falls short of the others.
    data = synthetic.as_data(np.zeros((200, 2, 1)), np.zeros((200, 2)), np.ones((200, 2)), terminal)
    advantages = Advantage(rank=1, discount=0.5, td_lambda=1.0).advantages(
        data, np.ones((200, 1)), Trainer((32, 32), 800, 64, np.random.default_rng(0), Monitor())
    )
    np.testing.assert_allclose(advantages[:2], [0.25, -0.25] if terminal else [0, 0], atol=0.02)


def test_without_rewards_styles_are_cloned_and_best_is_refused():
    data, _ = synthetic.fork(episodes=8)
    run = fitted(data)
    assert run.policy(0).act([0.2, 0.0]) == pytest.approx([1, 0], abs=0.2)
    with pytest.raises(unbraid.InputError, match=r"no rewards.*--scores"):
        run.policy("best")
    with pytest.raises(unbraid.InputError, match="needs rewards"):
        fitted(data, learner="advantage")


@pytest.mark.training(steps=3000, optimise=True)
@pytest.mark.parametrize(("steps", "taken"), [(None, range(1500, 2300)), (2750, [2750])])
def test_policies_stop_early_unless_their_steps_are_given(steps, taken):
    states, actions = np.random.default_rng(0).normal(size=(2, 50_000, 1))
    # Every sixteenth step is held out, and episodes of that length must keep their opening move.
    states[:, 0] = np.arange(50_000) % 16 == 0
    data = unbraid.Trajectories.from_arrays(
        states, actions + 5 * states, episode_id=np.arange(50_000) // 16
    )
    records, options = [], {"styles": 1, "policy": "mlp", "settings": {"hidden": (8,)}}
    run = unbraid.fit(data, steps=steps, callback=records.append, progress=False, **options)
    assert run.policy(0).act([1.0]) == pytest.approx(5, abs=0.3)
    assert max(x["step"] for x in records if x["stage"] == "training policies") in taken


@pytest.mark.parametrize(("learner", "batch_size"), [("bc", 1024), ("awr", 256), ("iql", 256)])
def test_an_accelerator_gets_larger_batches_but_for_the_baselines(monkeypatch, learner, batch_size):
    monkeypatch.setattr("unbraid.api.plan.has_accelerator", lambda: True)
    rows = np.random.default_rng(0).normal(size=(3, 50))
    data = unbraid.Trajectories.from_arrays(*rows[:2], rewards=rows[2], episode_id=np.zeros(50))
    assert Plan.of(data, {"learner": learner}, True).learner.batch_size == batch_size
    assert Plan.of(data, {"learner": learner, "batch_size": 8}, True).learner.batch_size == 8
