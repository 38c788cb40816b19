import io
import sys

import gymnasium
import numpy as np
import pytest
from image_policies import untrained_on_images
from PIL import Image

import unbraid
from unbraid.envs import invaders
from unbraid.evaluation import video
from unbraid.evaluation.environments import environments, make
from unbraid.evaluation.rollouts import roll_out

pytest.importorskip("ale_py")
GAMES = ["SpaceInvaders", "MsPacman", "MontezumaRevenge", "Enduro", "Riverraid", "Frostbite"]


def logs(shape=(84, 84), ids=range(18), history=1):
    frames = np.random.default_rng(0).integers(256, size=(len(ids), *shape), dtype=np.uint8)
    return unbraid.Trajectories.from_arrays(
        frames, list(ids), episode_length=9, history=history, action_kind="discrete"
    )


def spaces(data):
    return data.observation_space, data.action_space


@pytest.mark.parametrize("game", GAMES)
def test_each_game_of_sorls_table_is_played_from_frames_without_a_banner(game, capfd):
    data, rng = logs(history=4), np.random.default_rng(0)
    with make(f"{game}NoFrameskip-v4,max_episode_steps=24", *spaces(data)) as env:
        (episode,) = roll_out(untrained_on_images(data, rng), [env], [0], rng)
        assert env.action_space.n == 18
    assert episode.length == 24
    assert not episode.totals
    assert capfd.readouterr() == ("", "")


def test_the_games_frames_are_those_read_from_atari_heads_screens(tmp_path):
    frames, rows = [], ["frame_id,episode_id,score,duration(ms),unclipped_reward,action"]
    (tmp_path / "1_RZ_1").mkdir()
    with make("ALE/MsPacman-v5", *spaces(logs()), render_mode="rgb_array") as env:
        env.reset()
        for step in range(6):
            frames.append(env.step(step)[0].ravel())
            Image.fromarray(env.render()).save(tmp_path / "1_RZ_1" / f"RZ_{step}.png")
            rows.append(f"RZ_{step},0,0,50,0,{step}")
    (tmp_path / "1_RZ_1.txt").write_text("\n".join(rows))
    data = unbraid.read(tmp_path)
    np.testing.assert_array_equal(data.arrays.frames.latest[:], frames)
    # Its few ids could be the game's own, but the format declares all 18.
    assert make("ALE/MsPacman-v5", *spaces(data)).action_space.n == 18


@pytest.mark.parametrize("shape", [(1, 84, 84), (210, 160, 3), (128,)])
def test_the_games_observations_have_the_shape_of_the_logs(shape):
    with make("ALE/Pong-v5", *spaces(logs(shape))) as env:
        assert env.reset()[0].shape == shape
        # ALE's own limit holds, and not that for environments without one.
        assert env.spec.max_episode_steps is None


def test_logs_of_the_games_own_actions_are_never_played_as_ales():
    own = spaces(logs(ids=range(6)))
    with pytest.raises(unbraid.InputError, match="v5,full_action_space=false"):
        make(invaders.GAME, *own)
    with environments(f"{invaders.GAME},full_action_space=False", *own) as (env,):
        assert env.unwrapped.get_action_meanings()[2:4] == ["RIGHT", "LEFT"]
    with pytest.raises(unbraid.InputError, match="true, false, or a number"):
        make(f"{invaders.GAME},full_action_space=no", *own)


def test_the_animation_uses_the_same_game_options(monkeypatch):
    monkeypatch.setattr(video, "STARTS", range(1))
    # These ids would be refused or out of range in a game that was made otherwise.
    policy = untrained_on_images(logs(ids=range(12, 18)), np.random.default_rng(0))
    (film,) = video.animations([policy], f"{invaders.GAME},max_episode_steps=20")
    assert Image.open(io.BytesIO(film)).size == (160, 210)


def test_the_players_start_alike_and_then_stand_and_fire_differently(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(invaders, "STEP_LIMIT", 110)
    assert cli("generate", "atari", "--episodes", 3, "--out", tmp_path / "a.npz").code == 0
    arrays = np.load(tmp_path / "a.npz")
    order = arrays["episode_label"].argsort()
    frames = arrays["observations"].reshape(3, 110, 84, 84)[order]
    assert (frames[:, 0] == frames[0, 0]).all()
    left, middle, right = frames[:, -30:, 75:77].sum((1, 2)).argmax(1)
    assert left + 10 < middle < right - 10
    fired = np.isin(arrays["actions"], invaders.FIRING_MOVES).reshape(3, -1).mean(1)[order]
    assert fired[0] > 0.7 > fired[1] > fired[2]


def test_without_ale_the_extra_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(gymnasium.registry, invaders.GAME, raising=False)
    assert "unbraid[atari]" in cli("generate", "atari", "--out", tmp_path / "a.npz").err
    with pytest.raises(unbraid.InputError, match=r"unbraid\[atari\]"):
        make(invaders.GAME, *spaces(logs()))
