import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import players
import pytest
from players import LENGTH, OWNERS, PLAYERS, STYLES

import unbraid
from unbraid.clustering.em import EM
from unbraid.clustering.styles import Split, Tree
from unbraid.data.metadata import groups_by
from unbraid.data.timeline import split_episodes_at
from unbraid.storage.tables import levels_csv

pytestmark = pytest.mark.blank_figures


def test_a_run_keeps_its_groups_and_does_not_observe_them(grouped):
    run, table = unbraid.load("run"), players.read("run/groups.csv")
    assert list(table) == ["group", "style", "confidence", "episodes"]
    assert table["group"] == ["ana", "'=bo", "cy", "di", "ed", "flo"]
    assert (table["style"], table["episodes"]) == (list("000011"), list("333333"))
    assert min(map(float, table["confidence"])) > 0.9
    assert (run.styles.groups.column, run.styles.groups.names) == ("gamer", PLAYERS)
    assert np.array_equal(run.styles.groups.of_episodes, OWNERS)
    assert [part.name for part in run.manifest.observation_space.parts] == ["x", "y"]
    assert players.read("run/levels.csv")["2"] == players.read("run/episodes.csv")["style"]


def test_a_tree_is_stored_and_an_old_table_of_groups_goes(grouped):
    splits = (Split("actions", 1e-9, np.inf, True), Split("endings", np.float64(0.4), 0.5, False))
    leaves = np.where(OWNERS == 0, 2, STYLES)
    tree = Tree(leaves, np.array([[0, 0, 0], [0, 1, 1], [0, 0, 2]]), splits)
    styles = replace(unbraid.load("run").styles, tree=tree, groups=None)
    brief = {"steps": 1, "settings": {"hidden": (8,)}, "progress": False}
    unbraid.fit("log.csv", styles=styles, out="run", overwrite=True, **brief)

    run, table = unbraid.load("run"), players.read("run/levels.csv")
    assert list(table) == ["episode", "1", "2", "3"]
    assert np.array_equal(np.array([*table.values()], int), [range(18), [0] * 18, STYLES, leaves])
    assert np.array_equal(run.styles.tree.levels, tree.levels)
    first, second = run.evaluate(progress=False)["splits"]
    assert first["separation"] > 1e300
    assert second.items() >= {"kind": "endings", "p_value": 0.4, "supported": False}.items()
    assert not Path("run/groups.csv").exists()


def test_without_a_tree_the_levels_are_the_runs_own():
    styles = unbraid.load(Path(__file__).parent / "runs/version-1").styles
    assert (styles.tree, styles.groups, styles.names) == (None, None, ())
    assert levels_csv(styles).split()[:2] == [b"episode,2", b"0,1"]


def test_new_players_get_a_table_of_their_own(cli, grouped):
    new = players.columns(seed=1)
    players.write("new.csv", new | {"gamer": [f"new {name}" for name in new["gamer"]]})
    said = cli("label", "run", "new.csv", "--out", "labels.csv", "--groups-out", "players.csv")
    assert said.code == 0, said.err
    table = players.read("players.csv")
    assert (table["group"][0], table["style"]) == ("new ana", list("000011"))

    del new["gamer"]
    players.write("nameless.csv", new)
    assert "labelled separately" in cli("label", "run", "nameless.csv", "--out", "alone.csv").err
    said = cli("label", "run", "nameless.csv", "--out", "a.csv", "--groups-out", "b.csv")
    assert (said.code, list(grouped.glob("[ab].csv"))) == (2, [])


def test_resuming_notices_other_groups(cli, grouped):
    job = ("cluster", "log.csv", "--out", "run", "--styles", 2, "--resume")
    assert "finished already" in cli(*job, "--group", "gamer").err
    assert "--group was gamer" in cli(*job, "--column", "gamer=metadata").err
    table = players.columns()
    table["gamer"][:LENGTH] = "cy"
    players.write("log.csv", table)
    assert "--group was gamer" in cli(*job, "--group", "gamer").err


@pytest.mark.parametrize(
    ("rows", "value", "arguments", "cause"),
    [
        (slice(0), "", "--group team", "names 'team', but the episodes' metadata has no columns"),
        (slice(0), "", "--group action", "has the role action"),
        (slice(20, 40), "", "--group gamer", "gamer is empty in episode 101"),
        (slice(25, 30), "cy", "--group gamer", "changes at row 25 (episode 101, step 5"),
        (slice(0), "", "--group gamer --method switching", "Leave one of them out"),
    ],
)
def test_bad_groups_exit_2(cli, tmp_path, monkeypatch, rows, value, arguments, cause):
    monkeypatch.setattr(EM, "find", lambda *_: pytest.fail("Training began."))
    table = players.columns()
    table["gamer"][rows] = value
    log = players.write(tmp_path / "log.csv", table)
    said = cli("cluster", log, "--out", tmp_path / "run", *arguments.split())
    assert (said.code, (tmp_path / "run").exists()) == (2, False)
    assert cause in said.err


def test_arrays_name_players_by_episode_or_by_step(tmp_path, arrays):
    own = np.array([7, 8, 7, 9, 8, 7])
    steps = np.repeat(own, 10)
    np.savez(
        tmp_path / "log.npz", **arrays, episode_pilot=own, user=steps, driver=np.roll(steps, 1)
    )
    data = unbraid.read(tmp_path / "log.npz")
    for name in ("episode_pilot", "Pilot", "user"):
        assert groups_by(data, name).of_episodes.tolist() == [0, 1, 0, 2, 1, 0]
    with pytest.raises(unbraid.InputError, match="driver changes at row 11"):
        groups_by(data, "driver")


def test_a_player_who_is_part_of_the_episodes_id_is_a_group(tmp_path):
    table = players.columns()
    log = players.write(tmp_path / "log.csv", table | {"episode": (table["episode"] - 100) // 6})
    data = unbraid.read(log, columns={"episode": "episode", "gamer": "episode"})
    assert np.array_equal(groups_by(data, "gamer").of_episodes, OWNERS)


def test_groups_follow_their_episodes(arrays):
    arrays["actions"][:10] = -9
    data = unbraid.Trajectories.from_arrays(
        **arrays, metadata={"p": [*"abacbc"]}, missing_action=-9
    )
    data = data.replace(groups=groups_by(data, "p"))
    assert data.subset(np.array([5, 1])).groups.of_episodes.tolist() == [2, 1]
    assert data.with_known_actions()[0].groups.of_episodes.tolist() == [1, 0, 2, 1, 2]
    pieces = split_episodes_at(data, np.union1d(data.starts, [15]))
    assert pieces.groups.of_episodes.tolist() == [0, 1, 1, 0, 2, 1, 2]


def test_inspect_suggests_a_player_and_nothing_else(cli, tmp_path):
    table = players.columns()
    third = table["episode"] // 3
    others = {"match_id": third, "date": [f"2024-01-{at - 30:02}" for at in third]}
    others |= {"player_score": third, "user_id": table["episode"], "operator": third * 0}
    said = cli("inspect", players.write(tmp_path / "log.csv", table | others), "--json")
    (note,) = (each for each in json.loads(said.out)["notes"] if "--group" in each)
    assert "--group gamer" in note
    table["Player ID"] = table.pop("gamer")
    shown = cli("inspect", players.write(tmp_path / "log.csv", table | others)).out
    assert shown.count("--group") == shown.count("--group 'Player ID'") == 1
