import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from unbraid.envs import GRID_SHOOTING
from unbraid.envs.grid import GridShooting, cells_of, record_grid

STAY, RIGHT, UP, LEFT, SHOOT_RIGHT, SHOOT_UP, SHOOT_LEFT = 0, 1, 2, 3, 5, 6, 7


def game(player, opponent, reply=STAY, star=(4, 4)):
    env = GridShooting()
    env.reset(seed=0)
    env.player.cell, env.opponent.cell, env.star = player, opponent, star
    env._opponent_action = lambda: reply
    return env


def test_it_passes_gymnasiums_checks():
    check_env(gymnasium.make(GRID_SHOOTING, render_mode="rgb_array").unwrapped)


def test_a_shot_lands_before_the_opponent_moves_away():
    _, reward, ended, _, info = game((0, 3), (8, 3), reply=UP).step(SHOOT_RIGHT)
    assert (reward, ended, info) == (10, True, {"shoot": 10, "star": 0, "won": True})


def test_a_miss_sets_a_cooldown_that_only_moves_wear_off():
    env = game((0, 3), (8, 3))
    assert env.step(SHOOT_UP)[0][-2] == 1
    assert env.step(SHOOT_RIGHT)[1] == 0
    assert env.step(STAY)[0][-2] == 1
    assert env.step(RIGHT)[0][-2] == pytest.approx(0.8)


def test_being_hit_loses():
    _, reward, ended, _, info = game((0, 3), (8, 3), reply=SHOOT_LEFT).step(UP)
    assert (reward, ended, info["won"]) == (0, True, False)


def test_the_star_gives_a_reward_moves_and_decides_a_timed_out_game():
    env = game((3, 4), (8, 7))
    observation, reward, *_ = env.step(RIGHT)
    assert reward == 1
    assert tuple(cells_of(observation)[2]) in ((0, 8), (8, 0))
    steps = [env.step(LEFT) for _ in range(99)]
    assert [step[3] for step in steps] == [False] * 98 + [True]
    assert steps[-1][4]["won"]


def test_the_hunter_shoots_and_the_collector_collects():
    arrays = record_grid(200, 0)
    stops = np.flatnonzero(arrays["terminals"] | arrays["timeouts"])
    players = np.repeat(arrays["episode_label"], np.diff(stops, prepend=-1))
    hits, stars = (np.bincount(players, arrays["rewards"] == paid) for paid in (10, 1))
    assert hits[0] > 4 * hits[1]
    assert stars[1] > 4 * stars[0]
