"""The search alone, without the training that follows it, on logs that are like people's."""

import numpy as np
import pytest
import second_game
import synthetic
from sklearn.metrics import adjusted_rand_score

import unbraid
from unbraid.clustering.mixture import Mixture
from unbraid.data.metadata import groups_by
from unbraid.envs.grid import record_grid
from unbraid.training.monitor import Monitor

pytestmark = pytest.mark.training(steps=None, optimise=True)


def searched(data):
    return Mixture(data, np.random.default_rng(0), Monitor()).cut_tree(None)


def test_idle_openings_hide_no_style_and_make_none():
    data, labels = synthetic.fork(episodes=60)
    assert adjusted_rand_score(labels, searched(synthetic.with_idle_openings(data))) == 1
    data, _ = synthetic.linear_styles((60,))
    assert not searched(synthetic.with_idle_openings(data)).any()


def test_two_episodes_that_switch_style_do_not_merge_two_styles():
    rng, labels = np.random.default_rng(0), np.arange(24) % 2
    signs = np.repeat(1 - 2 * labels[:, None], 20, 1)
    signs[-2:, 10:] *= -1
    states = rng.normal(size=(24, 20, 3))
    actions = signs[..., None] * (0.5 + 0.3 * states[..., :2]) + rng.normal(0, 0.1, (24, 20, 2))
    found = searched(synthetic.as_data(states, actions))
    assert found.max() == 1
    assert adjusted_rand_score(labels[:-2], found[:-2]) == 1


def test_a_late_fork_is_found():
    data, labels = synthetic.fork(parting=0.85)
    assert adjusted_rand_score(labels, searched(data)) == 1


def test_hunters_are_not_split_by_the_wall_that_they_happen_to_follow():
    arrays = record_grid(2000, seed=0)
    labels, _ = arrays.pop("episode_label"), arrays.pop("episode_won")
    found = searched(unbraid.Trajectories.from_arrays(**arrays))
    assert found.max() == 1
    assert adjusted_rand_score(labels[found >= 0], found[found >= 0]) >= 0.85


def test_every_kind_of_driver_is_found_from_their_pooled_races():
    arrays = second_game.record(players=300)
    labels, drivers = arrays.pop("episode_label"), arrays.pop("episode_player")
    data = unbraid.Trajectories.from_arrays(**arrays, metadata={"driver": drivers.tolist()})
    found = searched(data.replace(groups=groups_by(data, "driver")))
    sampled = found >= 0
    assert found.max() + 1 == len(second_game.STYLES)
    assert adjusted_rand_score(labels[sampled], found[sampled]) >= 0.9
    assert len(set(zip(drivers[sampled], found[sampled], strict=True))) == len(
        set(drivers[sampled])
    )


@pytest.mark.parametrize("routes", [6, 11, 16])
def test_subsets_of_the_avoiding_routes_are_found_without_their_number(real_files, routes):
    arrays = np.load(real_files / "avoiding-human.npz")
    modes, ids = arrays["episode_mode"], arrays["episode_id"]
    kept = np.isin(modes, np.random.default_rng(routes).permutation(np.unique(modes))[:routes])
    rows = kept[np.unique(ids, return_inverse=True)[1]]
    data = unbraid.Trajectories.from_arrays(
        arrays["observations"][rows], arrays["actions"][rows], episode_id=ids[rows]
    )
    assert adjusted_rand_score(modes[kept], searched(data)) >= 0.85
