"""The kinds of policy `flow` and `recurrent` learn people's habits, and the data chooses them."""

import subprocess
import sys
from dataclasses import replace

import kinds
import numpy as np
import people_logs
import pytest
from people_logs import LENGTH, from_episodes

import unbraid
from unbraid.data.metadata import groups_by
from unbraid.data.pauses import find_pauses
from unbraid.learners.policy_choice import choose_policy
from unbraid.learners.skill import measure_skills, percentile_codes, reliability
from unbraid.models.action_chunks import find_anchors
from unbraid.models.neighbours import style_probabilities
from unbraid.models.sequences import recorded_past
from unbraid.policy.dial import SKILLS

pytestmark = [pytest.mark.unassessed, pytest.mark.blank_figures]
trained = pytest.mark.training(steps=20, optimise=True)


def fit(data, labels=None, steps=800, **options):
    settings = {"hidden": (48, 48), "batch_size": 128, "learning_rate": 0.01}
    styles = replace(kinds.known_styles(data, labels), groups=options.pop("groups", None))
    options = {"learner": "bc", "progress": False, "settings": settings} | options
    return unbraid.fit(data, styles=styles, steps=steps, **options)


def keys_of(policy, cue, games=200, **options):
    player, states = policy.player(seed=0, **options), np.zeros((LENGTH, games, 1))
    states[0] = cue
    return np.array([player.act(state) for state in states]).T


def holds_of(keys):
    return np.concatenate([np.diff(np.flatnonzero(np.diff(game, prepend=-1))) for game in keys])


@trained
def test_a_recurrent_policy_holds_keys_remembers_a_cue_and_has_a_dial(tmp_path):
    data = people_logs.held_keys()
    players = groups_by(data, "player")
    fit(data, out=tmp_path, groups=players, steps=1200)
    run = unbraid.load(tmp_path)
    assert run.manifest.learner.settings["policy"] == "recurrent"
    allowed, forbidden = keys_of(run.policy(0), -1), keys_of(run.policy(0), 1)
    assert np.mean(holds_of(allowed) == 4) > 0.9
    assert np.mean(forbidden[:, 4:16] == 2) < 0.03 < 0.1 < np.mean(allowed[:, 4:16] == 2)
    assert set(holds_of(keys_of(run.policy(0), -1, games=1, sample=False))) == {4}

    paid = [np.mean(keys_of(run.policy(0, skill=skill), -1) == 0) for skill in (0.1, 0.5, 0.9)]
    players = np.bincount(players.of_episodes, data.returns) / 4 / LENGTH
    assert paid == sorted(paid)
    assert paid == pytest.approx(np.quantile(players, [0.1, 0.5, 0.9]), abs=0.08)
    for skill in (-0.1, 2.5, np.nan, "hard"):
        with pytest.raises(unbraid.InputError, match="number from 0 to 2"):
            run.policy(0, skill=skill)
    with pytest.raises(unbraid.InputError, match="Choose one style"):
        run.policy("switch", skill=0.5)

    code = (
        "import sys, unbraid; unbraid.load(sys.argv[1]).policy(0, skill=0.2).player().act([0]);"
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0


@trained
def test_a_button_and_a_stick_that_move_together_are_held_together():
    rng = np.random.default_rng(0)
    presses = (rng.random((40, LENGTH)) < 0.1).cumsum(1)
    tilts = np.take_along_axis(rng.uniform(0.5, 1, presses.shape), presses, 1)
    actions = np.stack([presses % 2, presses % 2 * tilts], -1)
    player = fit(from_episodes(np.zeros((40, LENGTH, 1)), actions)).policy(0).player(seed=0)
    played = np.array([player.act(np.zeros((100, 1))) for _ in range(LENGTH)])
    assert np.mean((played[..., 0] == 1) == (played[..., 1] > 0.01)) > 0.98
    assert np.diff(played, axis=0).any(2).mean() == pytest.approx(0.1, abs=0.02)


@trained
def test_a_policy_leaves_an_idle_opening():
    policy = fit(people_logs.idle_start(), policy="recurrent", steps=400).policy(0)

    def wait(player):
        return next((step for step in range(100) if player.act([0.0]) == "right"), np.inf)

    waits = [wait(policy.player(seed=seed)) for seed in range(30)]
    assert 12 < np.mean(waits) < 32
    assert len(set(waits)) > 8
    assert 10 < wait(policy.player(sample=False)) < 35
    assert policy.act([0.0]) == "right"


@trained
def test_a_flow_policy_passes_on_either_side_and_each_style_keeps_to_its_own():
    def widths(policy):
        player, hands, xs = policy.player(seed=0), np.zeros((100, 2)), []
        for _ in range(LENGTH):
            xs.append((hands := player.act(hands))[:, 0])
        assert np.abs(hands - [0, 1]).max(1).mean() < 0.15
        return xs[LENGTH // 2]

    data = people_logs.around_a_post()
    both = widths(fit(data, policy="flow").policy(0))
    assert np.mean(np.abs(both) > 0.2) > 0.9
    assert 0.25 < np.mean(both > 0) < 0.75
    left, right = map(widths, fit(data, np.arange(24) % 2, policy="flow").policies)
    assert np.mean(left < -0.3) > 0.9 < np.mean(right > 0.3)


@pytest.mark.parametrize(("policy", "kind"), [("flow", "continuous"), ("recurrent", "hybrid")])
def test_streaming_and_resuming_give_the_same_policy(tmp_path, policy, kind):
    def interrupt(record):
        if record["stage"] == "training the dial":
            raise KeyboardInterrupt

    rng = np.random.default_rng(0)
    actions = rng.normal(size=(30, 50, 2)).cumsum(1)
    actions[..., 1] = actions[..., 1] > 0 if kind == "hybrid" else actions[..., 1]
    data = from_episodes(rng.normal(size=(30, 50, 3)), actions, rewards=actions[..., 0])
    data = data.replace(budget=1000)
    data.store.budget = 1000
    assert (data.action_kind, data.chunk_rows < data.steps) == (kind, True)
    options = {"policy": policy, "learner": "advantage", "steps": 4}
    unbroken = fit(data, **options)
    with pytest.raises(KeyboardInterrupt):
        fit(data, out=tmp_path, callback=interrupt, **options)
    fit(data, out=tmp_path, resume=True, **options)
    expected, found = (run.policy(0).tensors() for run in (unbroken, unbraid.load(tmp_path)))
    assert "dial/codes" in found
    assert all(np.array_equal(found[name], expected[name]) for name in expected)


def test_what_cannot_be_trained_is_refused(arrays):
    keys, data = people_logs.idle_start(), unbraid.Trajectories.from_arrays(**arrays)
    for log, options, cause in [
        (keys, {"policy": "flow"}, "needs continuous actions"),
        (keys, {"policy": "lstm"}, "lstm"),
        (keys, {"settings": {"dial": True}}, "needs rewards"),
        (data, {"policy": "flow", "learner": "iql"}, "no choice of policy"),
    ]:
        with pytest.raises(unbraid.InputError, match=cause):
            unbraid.fit(log, **options)


def test_an_mlp_has_a_dial_on_request(arrays):
    data, options = unbraid.Trajectories.from_arrays(**arrays), {"policy": "mlp", "steps": 20}
    with pytest.raises(unbraid.InputError, match="dial=true"):
        fit(data, **options).policy(0, skill=0.5)
    run = fit(data, settings={"dial": True, "hidden": (8,)}, **options)
    assert run.policy(0, skill=0).act(np.ones(3)) != run.policy(0, skill=1).act(np.ones(3))


def smooth(rng, width, memory=0.9):
    values = rng.normal(size=(20, 60, width))
    for step in range(1, 60):
        values[:, step] = memory * values[:, step - 1] + (1 - memory**2) ** 0.5 * values[:, step]
    return values


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        (lambda states, rng: states + rng.normal(0, 0.5, states.shape), "mlp"),
        (lambda states, rng: states + 0.02 * smooth(rng, 1), "mlp"),
        (lambda states, rng: states + smooth(rng, 1), "flow"),
        (lambda states, rng: rng.normal(size=(20, 12, 1)).repeat(5, axis=1), "recurrent"),
    ],
    ids=["noisy program", "nearly exact program", "smooth person", "held stick"],
)
def test_the_kind_of_policy_follows_from_what_the_state_leaves_unexplained(actions, expected):
    rng = np.random.default_rng(0)
    data = from_episodes(states := smooth(rng, 1), actions(states, rng))
    kind, note = choose_policy(data, np.zeros(20, int), rng)
    assert kind == expected
    assert f"of the kind {expected}, because" in note


def test_a_pause_holds_an_action_and_changes_nothing_until_the_player_moves_on():
    xs = np.array([[0, 0, 0, 1, 2, 2, 3, 3, 3]])[..., None]
    data = from_episodes(xs, [[0, 0, 1, 1, 2, 1, 0, 0, 0]])
    assert np.flatnonzero(find_pauses(data, np.random.default_rng(0))).tolist() == [0, 1]


def test_the_past_restarts_with_each_episode_and_after_an_unknown_action():
    keys = [[1, 1, 1, 0, 0, -1, 0, 0], [0, 0, 1]]
    data = from_episodes([np.zeros((len(x), 1)) for x in keys], keys, missing_action=-1)
    last, held = (x[..., 0].tolist() for x in recorded_past(data, np.array([0, 5, 8]), 3))
    assert last == [[0, 1, 1], [0, 0, 0], [0, 0, 0]]
    assert held == [[0, 1, 2], [2, 0, 1], [0, 1, 2]]


def test_only_an_action_that_follows_a_state_column_is_a_target():
    states = np.random.default_rng(0).normal(size=(500, 3))
    actions = np.column_stack([2 * states[:, 1] + 0.1 * states[:, 0], states.sum(1)])
    assert find_anchors(states, actions) == pytest.approx(np.array([[0, 0], [2, 0], [0, 0]]), 0.01)


def test_styles_share_the_steps_in_which_they_act_alike():
    rng, episodes = np.random.default_rng(0), np.repeat(np.arange(20), 40)
    labels, is_late = episodes % 2, np.tile(np.arange(40) >= 20, 20)
    points = rng.normal(size=(800, 2)) + 50 * (is_late * (1 + labels))[:, None]
    own = style_probabilities(points, episodes, labels, rng)[np.arange(800), labels]
    assert own[is_late].min() > 0.95
    assert own[~is_late].mean() == pytest.approx(0.5, abs=0.06)


def test_a_skill_is_a_rate_of_reward_unless_the_episode_terminated():
    rewards = [np.full(length, rate) for length, rate in ((20, 1.0), (4, 2.0), (10, 3.0))]
    zeros = [np.zeros((len(each), 1)) for each in rewards]
    data, labels = from_episodes(zeros, zeros, rewards=rewards), np.zeros(3, int)
    data.terminated[:] = False
    codes = measure_skills(data, labels).of_episodes
    assert codes == pytest.approx([-(1.5**0.5), 0, 1.5**0.5], abs=1e-6)
    data.terminated[:] = True
    assert measure_skills(data, labels).of_episodes.argsort().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("rewards", "signs"),
    [
        ([np.full(length, 0.1) for length in (10, 20, 40)], [-1, -1, 1]),
        ([[0] * length + [score] for length, score in ((10, 2), (20, 3), (80, 7))], [-1, -1, 1]),
        ([[0.1] * 3, [0.1, 0.2, 0], [0.3, 0, 0]], [0, 0, 0]),
    ],
    ids=["survival", "final scores", "equal"],
)
def test_a_log_without_terminal_flags_still_ranks_its_players(rewards, signs):
    zeros = [np.zeros((len(each), 1)) for each in rewards]
    data = from_episodes(zeros, zeros, rewards=rewards)
    assert np.sign(measure_skills(data, np.zeros(3, int)).of_episodes).tolist() == signs


def test_percentiles_and_reliability_by_hand():
    codes = percentile_codes(np.array([0, 1, 2, 3, 6.0]))
    assert np.interp([0, 0.25, 0.5, 1, 1.5], SKILLS, codes) == pytest.approx([0, 1, 2, 6, 10])
    halves = np.tile([[0.0, 0], [1, 2], [2, 1]], (9, 1))
    # Their correlation is 0.5, with a standard error of 0.75 / 5.
    assert reliability(np.stack([halves, np.ones((27, 2))], -1)) == pytest.approx(0.7 / 1.35)
    assert reliability(np.stack([halves * [0, 1], np.ones((27, 2))], -1)) == 1
