"""Valid logs that give the search very little to go on."""

import numpy as np
import pytest

import unbraid


def log(episodes, length=30, moving=True, players=None, missing=None):
    """Even episodes push one way, and odd ones the other."""
    rng = np.random.default_rng(0)
    states = rng.normal(size=(episodes, length, 2)) * moving
    pushes = 4 * (np.arange(episodes) % 2 - 0.5)[:, None, None]
    actions = 0.5 * states + pushes + rng.normal(0, 0.2, states.shape)
    if missing is not None:
        actions[:, 0] = missing
    return unbraid.Trajectories.from_arrays(
        states.reshape(-1, 2),
        actions.reshape(-1, 2),
        episode_id=np.repeat(np.arange(episodes), length),
        metadata=players and {"player": np.arange(episodes) % players},
        missing_action=missing,
    )


def alternates(styles):
    return styles.count == 2 and (np.diff(styles.labels) != 0).all()


def test_styles_are_found_where_the_state_never_changes():
    assert alternates(unbraid.cluster(log(12, moving=False), progress=False))


def test_a_players_one_step_episodes_add_up():
    data = log(600, length=1, players=20)
    assert alternates(unbraid.cluster(data, group="player", progress=False))


def test_more_styles_than_players_are_refused():
    with pytest.raises(unbraid.InputError, match="only 2 players"):
        unbraid.cluster(log(12, players=2), group="player", styles=3, progress=False)


@pytest.mark.blank_figures
def test_a_few_episodes_with_missing_actions_get_a_report_that_says_they_are_few(tmp_path):
    unbraid.cluster(log(5, missing=-99), out=tmp_path / "run", progress=False)
    assert "too few episodes or players" in (tmp_path / "run/report.html").read_text()
