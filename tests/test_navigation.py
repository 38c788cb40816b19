import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import unbraid
from unbraid.envs import NAVIGATION, ONE_STATE
from unbraid.envs.navigation import step_positions


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("name", [NAVIGATION, ONE_STATE])
def test_it_passes_gymnasiums_checks(name):
    check_env(gymnasium.make(name, render_mode="rgb_array").unwrapped)


def test_a_step_is_clipped_and_rewarded_by_where_it_ends():
    starts = np.array([[0.1, 5], [14.9, 5], [29.9, 29.75]])
    ends, rewards, arrived = step_positions(starts, np.array([[-9, 9], [0.2, 0], [0.2, 0.2]]))
    np.testing.assert_allclose(ends, [[0, 5.2], [15.1, 5], [30, 29.95]], atol=1e-5)
    assert (rewards.tolist(), arrived.tolist()) == ([-1, -2, 0], [False, False, True])


def test_the_routes_return_what_they_should(cli, tmp_path):
    cli("generate", "navigation", "--episodes", 20, "--out", tmp_path / "routes.npz")
    data = unbraid.read(tmp_path / "routes.npz")
    routes = np.array(data.metadata["episode_label"], int)
    assert np.bincount(routes, data.returns) / 10 == pytest.approx([-844, -753], abs=15)
    assert data.terminated.all()


def test_the_best_action_returns_ten_in_the_one_state_task():
    env = gymnasium.make(ONE_STATE)
    env.reset()
    steps = [env.step(np.eye(6, dtype=np.float32)[0]) for _ in range(100)]
    assert sum(step[4]["discounted"] for step in steps) == pytest.approx(10, abs=1e-3)
    assert steps[-1][3]
