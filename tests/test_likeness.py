"""Policies beside their players, and environments with text options or words for actions."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import people_logs
import pytest

import unbraid
from unbraid.api.evaluate import given_env
from unbraid.evaluation.environments import (
    check_environment,
    is_trusted,
    make,
    to_env_action,
    with_module,
)
from unbraid.evaluation.likeness import Play, habits, likeness

pytestmark = pytest.mark.blank_figures


class Walk(gymnasium.Env):
    """Id 0 waits, and id 1 walks right. In sorted order, the log's words are the reverse."""

    observation_space = gymnasium.spaces.Box(0, 9, (1,))

    def __init__(self, ground="flat", keys=2):
        self.action_space, self.ground = gymnasium.spaces.Discrete(keys), ground
        if ground == "named":
            self.get_action_meanings = lambda: ["WAIT", "RIGHT"]
        if ground == "text":
            self.action_space = gymnasium.spaces.Text(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.zeros(1, "f")
        return self.x, {}

    def step(self, action):
        assert action in (0, 1, 2, 3, "wait", "right")
        self.x = self.x + np.float32(action == 1) / 30
        return self.x, float(action == 1), bool(self.x >= 1), False, {}


gymnasium.register("Walk-v0", Walk, max_episode_steps=100)


def plays(rng, hold, count=30, shift=0.0):
    def play():
        keys = (np.arange(100) // hold + rng.integers(3)) % 3
        return Play(shift + rng.normal(size=(100, 2)), np.float32(keys[:, None]))

    return [play() for _ in range(count)]


@pytest.fixture(scope="module")
def keys():
    return people_logs.held_keys().action_space


def test_habits_by_hand(keys):
    play = Play(np.array([[0], [0], [0], [1], [2.0]]), np.array([[0], [0], [0], [1], [2.0]]))
    found = habits(keys, [play, play], still=0.1)
    assert (found.mean_hold, found.taps, found.switch_rate, found.idle) == (5 / 3, 2 / 3, 0.5, 0.5)
    assert found.jerk is None
    targets = people_logs.around_a_post().action_space
    assert habits(targets, [Play(play.states, play.actions * [1, 3])], 0.1).jerk == 2 / 3


def test_a_twin_passes_and_a_tapping_straying_or_frozen_policy_is_caught(keys):
    rng = np.random.default_rng(0)
    players = plays(rng, 5)
    twin, taps, astray, frozen = (
        likeness(keys, players, bot, rng)
        for bot in (plays(rng, 5), plays(rng, 1), plays(rng, 5, shift=4), plays(rng, 100))
    )
    assert twin.classifier_accuracy < 0.65
    assert min(taps.classifier_accuracy, astray.classifier_accuracy) > 0.95
    assert (twin.bot.mean_hold, taps.bot.taps) == (5, 1)
    assert astray.overlap < 0.3 < 0.9 < twin.overlap
    assert (twin.frozen, taps.frozen, frozen.frozen) == (0, 0, 1)
    aborted = Play(np.zeros((2, 2)), np.zeros((2, 1)))
    assert likeness(keys, [*players, aborted], plays(rng, 100), rng).frozen == 1
    assert likeness(keys, players[:2], players, rng).classifier_accuracy is None


@pytest.mark.training(steps=100)
def test_a_policy_that_waits_for_ever_is_named_in_the_terminal_the_page_and_the_json(cli, tmp_path):
    data, env = people_logs.idle_start(), "Walk-v0,actions=wait/right"
    options = {"styles": 1, "policy": "mlp", "settings": {"hidden": (8,)}, "progress": False}
    run = unbraid.fit(data, out=tmp_path, env=env, **options)
    assert "freezes in 100% of its rollouts" in (tmp_path / "report.html").read_text()
    assert "freezes" in run.evaluate(env=env, episodes=3, progress=False)["warnings"][0]
    sampled = run.evaluate(env=env, episodes=6, sample=True, progress=False)
    assert sampled["styles"][0]["mean_return"] > 0
    assert sampled["styles"][0]["likeness"]["players"]["taps"] == 0

    # The folder may be someone else's, so its text options are used only if they are given again.
    said = cli("evaluate", tmp_path, "--json")
    assert json.loads(said.out)["env"] is None
    assert "If you trust that id" in said.err
    said = cli("evaluate", tmp_path, "--env", env, "--episodes", 1, "--json")
    assert json.loads(said.out)["styles"][0]["likeness"] is None
    assert "not compared with their players" in said.err


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        ("Walk-v0,actions=Wait/right", 1),
        ("Walk-v0,ground=named", 1),
        ("Walk-v0,ground=text", "right"),
    ],
)
def test_words_reach_the_environment(env_id, expected):
    data = people_logs.idle_start()
    env = make(env_id, data.observation_space, data.action_space)
    assert to_env_action(env.action_space, "right") == expected
    check_environment(env_id, data.observation_space, data.action_space)


@pytest.mark.parametrize("env_id", ["Walk-v0", "Walk-v0,actions=wait/left", "Walk-v0,actions=wait"])
def test_the_order_of_words_is_never_guessed(env_id):
    data = people_logs.idle_start()
    with pytest.raises(unbraid.InputError, match="actions=right/wait"):
        make(env_id, data.observation_space, data.action_space)


def test_only_a_given_id_may_import_a_package_or_have_text_options(tmp_path, monkeypatch):
    assert is_trusted("Hopper-v5, max_episode_steps=5,a=-1e-3,b=True")
    assert not any(map(is_trusted, ["game:Game-v0", "Hopper-v5,xml_file=other.xml"]))
    code = "import gymnasium; gymnasium.register('gym_walk/Walk-v0', 'test_likeness:Walk')"
    (tmp_path / "gym_walk.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    data, env_id = people_logs.idle_start(), "gym_walk/Walk-v0,ground=named"
    with pytest.raises(unbraid.InputError, match="cannot be made"):
        make(env_id, data.observation_space, data.action_space)
    assert with_module(env_id) == env_id == given_env(env_id)
    check_environment(env_id, data.observation_space, data.action_space)
    assert with_module(env_id) == f"gym_walk:{env_id}"


def test_words_that_are_ids_need_no_names():
    data = people_logs.from_episodes([np.zeros((2, 1))], [np.array(["1", "0"])])
    env = make("Walk-v0", data.observation_space, data.action_space)
    assert to_env_action(env.action_space, "1") == 1


def test_a_recurrent_policy_is_rolled_out_as_its_player_plays(cli):
    folder = Path(__file__).parent / "runs/version-6"
    for flags, sample in (([], True), (["--greedy"], False)):
        said = cli("evaluate", folder, "--env", "Walk-v0,keys=4", "--episodes", 2, "--json", *flags)
        assert json.loads(said.out)["sample"] is sample
