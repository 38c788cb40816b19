"""The built-in game of simulated people."""

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

import unbraid
from unbraid.envs import ARENA, arena
from unbraid.envs.arena import STYLES, record_people


def test_the_arena_passes_gymnasiums_checks():
    check_env(gymnasium.make(ARENA, render_mode="rgb_array").unwrapped)


def test_coins_strikes_and_bites_give_their_rewards():
    here, far = (0.5, 0.5), (0.0, 0.0)
    places = np.array([[here, here, far], [here, far, here], [here, far, here], [here, far, far]])
    keys = np.array([arena.NONE, arena.STRIKE, arena.NONE, arena.STRIKE])
    _, rewards = arena.step_games(places, keys, np.random.default_rng(0))
    paid = np.diag([arena.COIN_REWARD, arena.STRIKE_REWARD, arena.BITE_REWARD])
    assert np.array_equal(rewards, [*paid, [0, 0, 0]])


def test_each_player_has_one_style_and_several_matches():
    log = record_people(400, seed=0)
    people, matches = np.unique(log["episode_player"], return_counts=True)
    assert matches.min() > 1
    assert len(set(zip(log["episode_player"], log["episode_label"], strict=True))) == len(people)
    assert set(log["episode_label"]) == set(STYLES)
    # People hold their keys.
    assert (np.diff(log["actions"]) == 0).mean() > 0.5


def test_the_table_and_the_arrays_hold_the_same_log(cli, tmp_path):
    for name in ("people.csv", "people.npz"):
        cli("generate", "people", "--episodes", 12, "--seed", 3, "--out", tmp_path / name)
    table, arrays = (unbraid.read(tmp_path / name) for name in ("people.csv", "people.npz"))
    assert (table.episodes, table.fingerprint) == (12, arrays.fingerprint)
    assert table.metadata == {key[len("episode_") :]: own for key, own in arrays.metadata.items()}
    assert "--group player" in cli("inspect", tmp_path / "people.csv").out
