"""The lower-bound learner and its rivals, on small problems with known answers."""

import json

import numpy as np
import pytest
import synthetic
from brief import brief_training
from kinds import known_styles

import unbraid
from unbraid.envs.one_state import record_one_state
from unbraid.learners.lower_bound.actor_critic import report_actor
from unbraid.learners.lower_bound.candidates import NO_GAIN
from unbraid.training.monitor import Monitor

pytestmark = pytest.mark.training(steps=300)


def fitted(data, learner, styles=None, settings=(), **options):
    settings = {"hidden": (32, 32), "batch_size": 64, **dict(settings)}
    options |= {"styles": styles or known_styles(data), "progress": False}
    return unbraid.fit(data, learner=learner, settings=settings, **options)


def corridor(episodes=60, length=40):
    """One style pushes at +10 and the other at -10. Plus pays in the first half, minus after."""
    rng = np.random.default_rng(0)
    time = np.tile(np.linspace(-1, 1, length), (episodes, 1))
    signs = np.where(np.arange(episodes) % 2, 1, -1)[:, None]
    actions = 10 * signs + rng.normal(0, 1, time.shape)
    return synthetic.as_data(time[..., None], actions[..., None], -np.sign(time) * signs, True)


@pytest.fixture(scope="module")
def styles():
    with brief_training():
        return unbraid.cluster(corridor(), styles=2, progress=False)


@pytest.fixture(scope="module")
def run(styles, tmp_path_factory, unassessed):
    with unassessed():
        return fitted(
            corridor(), "lower-bound", styles, out=tmp_path_factory.mktemp("runs") / "run"
        )


def test_styles_that_differ_by_a_constant_are_told_apart_with_confidence(run):
    assert run.styles.posterior.max(1).min() > 0.99


def test_the_actor_combines_the_styles_and_each_policy_keeps_its_style(run):
    states = [[-0.7], [0.7]]
    assert run.policy("best").act(states).ravel() == pytest.approx([10, -10], abs=1.5)
    own = sorted(run.policy(style).act(states).ravel().tolist() for style in (0, 1))
    np.testing.assert_allclose(own, [[-10, -10], [10, 10]], atol=1.5)


def test_the_support_holds_each_styles_actions_and_not_their_average(run):
    actions = np.array([[10.5], [-9], [0], [6.5], [500], [np.nan]])
    assert run.in_support(np.zeros((6, 1)), actions).tolist() == [1, 1, 0, 0, 0, 0]
    assert run.in_support([0.3], run.policy("best").act([0.3])) is np.True_
    with pytest.raises(unbraid.InputError, match="an action for each observation"):
        run.in_support(np.zeros((6, 1)), actions[:5])


def test_a_loaded_actor_has_the_same_actions_and_support(run):
    loaded, (states, actions) = unbraid.load(run.path), np.linspace([-1, -12], [1, 12], 99).T
    for options in ({}, {"sample": True, "seed": 1}):
        now, then = (each.policy("best").act(states, **options) for each in (loaded, run))
        assert np.array_equal(now, then)
    assert np.array_equal(loaded.in_support(states, actions), run.in_support(states, actions))


def test_the_diagnostics_are_in_the_metrics(run):
    lines = (run.path / "metrics.jsonl").read_text().splitlines()
    last = {key: value for line in lines for key, value in json.loads(line).items()}
    assert last["held_out_coverage"] == pytest.approx(0.95, abs=0.04)
    assert last["form"] == "anchored"
    assert last["takeovers"] > 0.3
    assert run.manifest.learner.settings.items() >= {"form": "anchored", "alpha": 0.05}.items()


def test_the_actor_changes_style_at_a_single_crossing_but_not_to_a_style_without_proof():
    """Three routes meet at one step. One pays before it, one after it, and one never."""
    rng, time, route = np.random.default_rng(0), np.arange(41) - 20, np.arange(90)[:, None] % 3
    side = (route - 1) * (time != 0)
    states = np.stack(np.broadcast_arrays(time / 20, side * 1.0), -1)
    actions = 10 * (route - 1) + rng.normal(0, 1, side.shape)
    rewards = 3.0 * ((route == 0) & (time < 0)) + 2.0 * ((route == 2) & (time > 0))
    data = synthetic.as_data(states, actions[..., None], rewards, True)
    run = unbraid.fit(data, styles_by=route[:, 0], learner="lower-bound", progress=False)
    played = run.policy("best").act([[-0.5, -1], [0, 0], [0.5, 1]]).ravel()
    assert played == pytest.approx([-10, 10, 10], abs=3)
    anchors = run.actor.network.anchors
    assert [anchor is anchors[0] for anchor in anchors] == [True, True, False]


def test_bad_diagnostics_give_warnings():
    notes, monitor = [], Monitor()
    monitor.note = notes.append
    diagnostics = {"outside_support": 0.6, "mean_q": 9, "largest_q": 9, "largest_return": 8}
    report_actor(diagnostics | {"styles_value": 5}, monitor)
    assert [note.startswith("Warning") for note in notes] == [False, True, True]
    report_actor(diagnostics | {"styles_value": 9}, monitor)
    assert notes.count(NO_GAIN) == 1


def peak(episodes=100, length=40):
    """Actions about 50, of which 55 pays the most."""
    rng = np.random.default_rng(0)
    actions = rng.normal(50, 10, (episodes, length, 1))
    rewards = np.exp(-(((actions[..., 0] - 55) / 10) ** 2))
    return synthetic.as_data(rng.normal(size=actions.shape), actions, rewards)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("lower-bound", {}),
        ("lower-bound", {"form": "paper", "discount": 0.5, "penalty": 0.001}),
        ("td3-bc", {"discount": 0.5, "learning_rate": 0.002}),
        ("svr", {"discount": 0.5, "learning_rate": 0.002}),
    ],
)
def test_each_learner_finds_the_best_action(learner, settings):
    actions = (
        fitted(peak(), learner, settings=settings, steps=800)
        .policy("best")
        .act(np.linspace(-1, 1, 20))
    )
    assert actions.mean() == pytest.approx(55, abs=1.5)


def slope(actions):
    """The reward is the action, so a critic expects ever more beyond the recorded ones."""
    states = np.random.default_rng(1).normal(size=actions.shape)
    return synthetic.as_data(states, actions, actions[..., 0])


def recorded(data, **settings):
    records = []
    fitted(data, "lower-bound", settings=settings, steps=600, callback=records.append)
    return {key: value for record in records for key, value in record.items()}


def test_only_the_penalty_keeps_the_actor_within_the_support():
    actions = np.random.default_rng(0).normal(size=(100, 40, 1))
    actions[0, :2, 0] = -9, 9  # The range is far wider than the support.
    settings = {"form": "paper", "discount": 0.5, "learning_rate": 0.003}
    assert recorded(slope(actions), **settings)["outside_support"] < 0.1
    assert recorded(slope(actions), **settings, penalty=0)["outside_support"] > 0.9


def test_a_constant_action_column_does_not_mislead_the_critics():
    uniform = np.random.default_rng(0).uniform(-1, 1, (100, 40, 1))
    states = np.random.default_rng(1).normal(size=uniform.shape)
    data = synthetic.as_data(states, np.dstack([uniform, 0 * uniform + 3]), uniform[..., 0])
    found, plain = recorded(data, discount=0.5), recorded(slope(uniform), discount=0.5)
    assert found["mean_q"] == pytest.approx(plain["mean_q"], abs=0.1)


def test_only_a_large_log_of_wide_actions_frees_the_actor():
    uniform = np.random.default_rng(0).uniform(-1, 1, (100, 40, 1))
    found = recorded(slope(uniform), discount=0.5)
    assert (found["form"], found["width"]) == ("paper", pytest.approx(1, abs=0.15))
    assert found["styles_value"] + 1 < found["mean_q"] < found["largest_return"]
    assert recorded(slope(uniform[:50]))["form"] == "anchored"
    assert recorded(slope(uniform), max_residual=0.2)["form"] == "anchored"


@pytest.mark.parametrize("actions_matter", [False, True])
def test_the_learner_says_when_it_cannot_beat_advantage(monkeypatch, actions_matter):
    notes, (actions, noise) = [], np.random.default_rng(0).normal(size=(2, 100, 40, 1))
    monkeypatch.setattr(Monitor, "note", lambda _, note: notes.append(note))
    rewards = (actions if actions_matter else noise)[..., 0]
    run = fitted(synthetic.as_data(0 * actions, actions, rewards), "lower-bound")
    assert (NO_GAIN in notes) != actions_matter
    moved = run.policy("best").act([0.0]) - run.policy(0).act([0.0])
    assert 0.25 < moved[0] < 0.5 if actions_matter else moved[0] == 0


def test_a_baseline_trains_each_style_separately_and_has_no_support(styles):
    run = fitted(corridor(), "td3-bc", styles, {"learning_rate": 0.002, "alpha": 0.1})
    assert sorted(run.policy(k).act([0.0])[0] for k in (0, 1)) == pytest.approx([-10, 10], abs=2)
    with pytest.raises(unbraid.InputError, match="--learner lower-bound"):
        run.in_support([0.0], [10.0])


@pytest.mark.parametrize("learner", ["lower-bound", "td3-bc", "svr", "bcq", "bear", "mcq"])
def test_discrete_actions_are_refused_up_front(cli, arrays, tmp_path, learner):
    np.savez(tmp_path / "log.npz", **arrays | {"actions": np.arange(60) % 3})
    outcome = cli("fit", tmp_path / "log.npz", "--learner", learner, "--out", tmp_path / "run")
    assert outcome.code == 2
    assert "Use --learner advantage" in outcome.err


@pytest.mark.blank_figures
@pytest.mark.training(steps=50)
def test_the_actor_is_rolled_out_as_the_best_policy(cli, tmp_path):
    np.savez(tmp_path / "log.npz", **record_one_state(40, 0))
    options = ["--styles", 1, "--steps", 100, "--env", "unbraid/OneState-v0"]
    options += ["--set", "hidden=32,32", "--set", "batch_size=64"]
    out = tmp_path / "run"
    outcome = cli("fit", tmp_path / "log.npz", "--learner", "lower-bound", "--out", out, *options)
    assert "\nbest " in outcome.out
    assert "of held-out actions" in outcome.err
    shown = json.loads(cli("evaluate", out, "--episodes", 1, "--json").out)
    assert shown["best_policy"] == shown["actor"]
    assert shown["actor"]["mean_return"] > shown["styles"][0]["mean_return"]
