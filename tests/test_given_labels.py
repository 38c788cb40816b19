"""`--styles-by`: the user's own labels."""

from pathlib import Path

import numpy as np
import players
import pytest
from players import OWNERS, STYLES

import unbraid
from unbraid.data.metadata import groups_by
from unbraid.io.given_labels import resolve_labels

pytestmark = pytest.mark.blank_figures

OWN_TABLE = "episode,episode_id,style,confidence,length,style_name\n"


@pytest.fixture
def labelled(arrays, tmp_path):
    """Labels for six episodes, from a list or from the text of a file."""

    def run(given, ids=range(1, 7), group=False):
        data = unbraid.Trajectories.from_arrays(**arrays, metadata={"player": [*"abcabc"]})
        data.episode_ids = list(map(str, ids))
        if isinstance(given, str):
            (tmp_path / "labels.csv").write_text(given, encoding="utf-8")
            given = tmp_path / "labels.csv"
        return resolve_labels(
            data.replace(groups=groups_by(data, "player") if group else None), given, 4
        )

    return run


@pytest.mark.parametrize(
    ("given", "labels", "names"),
    [
        ([1, 1, 1, 0, -1, 2], [1, 1, 1, 0, -1, 2], ()),
        ([10, 2.0, np.nan, None, "", "?"], [1, 0, -1, -1, -1, -1], ()),
        ([1, -1, 1, 1, 1, -1], [1, 0, 1, 1, 1, 0], ()),
        (["b", "Far a", " far  A", "NA", "best", ""], [1, 0, 0, -1, 2, -1], ("Far a", "b", "")),
        ([0, 2, "new", 0, 0, 2], [0, 2, 1, 0, 0, 2], ("", "new", "")),
    ],
)
def test_numbers_keep_their_order_and_strings_become_names(labelled, given, labels, names):
    found = labelled(given)
    assert (found.labels.tolist(), found.names) == (labels, names)


@pytest.mark.parametrize(
    ("text", "ids", "labels"),
    [
        ("episode,style\n1,0\n3,1\n", range(1, 7), [0, -1, 1, -1, -1, -1]),
        ("\ufeffMy labels\n\nLabel;Episode ID\n0;1,0\n1;3\n", range(1, 7), [0, -1, 1, -1, -1, -1]),
        ("player,kind\nb,1\na,0\n", range(6), [0, 1, -1, 0, 1, -1]),
        ("file,style\nc.csv,0\n", "abcdef", [-1, -1, 0, -1, -1, -1]),
        ("episode_id,style\n'=b,0\n", ["a", "=b", *"cdef"], [-1, 0, -1, -1, -1, -1]),
        # A run's own tables go by position, whatever a spreadsheet made of the ids.
        ("episode,style\n0,\n1,0\n2,1\n3,\n4,\n5,\n", range(1, 7), [-1, 0, 1, -1, -1, -1]),
        ("episode,style,confidence\n2,1,1\n1,0,1\n", range(1, 7), [-1, 0, 1, -1, -1, -1]),
        (f"{OWN_TABLE}4,b,1,1,10,\n1,b,0,1,10,\n", "abcabc", [-1, 0, -1, -1, 1, -1]),
        (f"{OWN_TABLE}0,7,0,1,10,\n", ["007", 7, *"cdef"], [0, -1, -1, -1, -1, -1]),
        (f"{OWN_TABLE}1,03-Jan,0,1,10,\n", ["3/0", "3/1", *"cdef"], [-1, 0, -1, -1, -1, -1]),
        # The logs are in another order now.
        (f"{OWN_TABLE}0,a,0,1,10,\n1,b,1,1,10,\n", "fedcba", [-1, -1, -1, -1, 1, 0]),
    ],
)
def test_a_file_is_joined_to_the_episodes(labelled, text, ids, labels):
    assert labelled(text, ids).labels.tolist() == labels


def test_an_edited_table_keeps_the_names(labelled):
    styles = [0, 0, 1, 1, 1, "Hunter"]
    names = ["hunter", "hunter", "camper", "camper", "hunter", "camper"]
    rows = (f"{at},{at + 1},{styles[at]},1,10,{names[at]}\n" for at in range(6))
    found = labelled(OWN_TABLE + "".join(rows))
    assert (found.labels.tolist(), found.names) == ([0, 0, 1, 1, 1, 0], ("hunter", "camper"))
    assert any("style and style_name disagree" in note for note in found.notes)


def test_a_label_holds_for_its_whole_group(labelled):
    expected = [0, 1, -1, 0, 1, -1]
    assert labelled([0, "", "", "", 1, ""], group=True).labels.tolist() == expected
    assert labelled("group,style\na,0\nb,1\n", group=True).labels.tolist() == expected
    with pytest.raises(unbraid.InputError, match="player a is labelled '0' in episode 1 and '1'"):
        labelled([0, "", "", 1, 1, ""], group=True)


@pytest.mark.parametrize(
    ("given", "ids", "cause"),
    [
        ([0, 1], range(6), "a label for each of the 6 episodes"),
        (range(6), range(6), "6 different labels"),
        ("episode,style\n1,\n", range(6), "no episode has a label"),
        ("episode,style\n1,a\n1,b\n", range(6), "episode 1 has two labels"),
        ("episode,style\n1,a\n3,b\n", [0, 1, 2, 5, 6, 7], "episodes that the logs lack: 3"),
        ("episode_id,style\nb,0\n", "abcabc", "more than one episode b"),
        ("episode,style\n0,a\n1,a\n2,a\n3,b\n4,b\n5,b\n", "102345", "here those differ"),
        (f"{OWN_TABLE}0,0,0,1,87,\n", range(6), "has 87 steps here, and 10 in the logs"),
        ("episode,style,label\n1,a,b\n", range(6), "columns style and label"),
        ("episode,speed,mood\n1,a,b\n", range(6), "need a column style"),
        ("team,style\n1,a\n", range(6), "need a column episode_id"),
        ("group,style\na,0\n", range(6), "with --group"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labelled, given, ids, cause):
    with pytest.raises(unbraid.InputError, match=cause):
        labelled(given, ids)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--styles-by team", "--styles-by names 'team'"),
        ("--styles-by none.csv", "none.csv: no such file"),
        ("--styles-by gamer --styles 2", "not both"),
        ("--styles-by gamer --styles-from run", "not both"),
        ("--styles-by gamer --method vq", "Leave --method out"),
    ],
)
def test_bad_uses_exit_2(cli, grouped, arguments, cause):
    said = cli("fit", "log.csv", "--out", "new", *arguments.split())
    assert (said.code, Path("new").exists()) == (2, False)
    assert cause in said.err


@pytest.mark.training(steps=30)
def test_a_column_gives_the_styles_and_the_rest_are_placed(cli, grouped):
    table = players.columns()
    manners = np.where(np.isin(OWNERS, (3, 5)), "", np.array(["push", "pull"])[STYLES])
    table["manner"] = np.repeat(manners, players.LENGTH)
    del table["gamer"]
    job = ("cluster", players.write("own.csv", table), "--styles-by", "manner", "--out", "own")
    said = cli(*job)
    assert "'push' is style 0 (9), 'pull' is style 1 (3)" in said.err
    assert "6 of 18 episodes have no label" in said.err
    run = unbraid.load("own")
    assert (run.styles.labels.tolist(), run.styles.names) == (STYLES.tolist(), ("push", "pull"))
    assert run.policy("pull").act({"x": 0, "y": 0}) < -0.5
    assert players.read("own/episodes.csv")["style_name"][3:5] == ["push", "pull"]

    assert "finished already" in cli(*job, "--resume").err
    table["manner"][: players.LENGTH] = "pull"
    players.write("own.csv", table)
    assert "--styles-by was" in cli(*job, "--resume").err


def test_labels_are_kept_against_the_evidence(grouped):
    given = 1 - STYLES
    given[:2] = 0, -1
    styles = unbraid.cluster("log.csv", styles_by=given, progress=False)
    assert styles.labels.tolist() == [0, 1, *given[2:]]
