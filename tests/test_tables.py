"""Roles, cells and scores in tables."""

import json

import pytest
from writers import text

import unbraid
from unbraid.data.roles import role_by_name


@pytest.fixture
def read(tmp_path):
    return lambda content, **options: unbraid.read(text(tmp_path / "log.csv", content), **options)


def actions_of(data):
    return data.action_space.decode(data.encoded_actions()).tolist()


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("episode", "episode Episode_ID episodeId traj_id"),
        ("step", "step timestep frame_index t"),
        ("action", "action Action.X action[0] act_2 actions"),
        ("mask", "action_mask mask_3 legal_actions"),
        ("ignore", "action_prob reward_total cumulative_reward info.lives"),
        ("next", "next_obs_0 next_state"),
        ("time", "timestamp time_ms created_at"),
        ("metadata", "player PlayerName operator_id task label episode_return"),
        (None, "player_x actor_hp time_left score health 速度"),
    ],
)
def test_usual_names_give_roles(role, names):
    assert {role_by_name(name) for name in names.split()} == {role}


def test_identifiers_times_and_labels_are_metadata_and_never_observed(read):
    data = read(
        "episode,player,timestamp,label,x,action\n"
        "007,0012,1700000000,pro,1.5,0\n007,0012,1700000001,pro,2.5,1\nb,Zoë,1700000009,new,3.5,1\n"
    )
    assert data.observations().tolist() == [[1.5], [2.5], [3.5]]
    assert data.episode_ids == ["007", "b"]
    assert data.metadata == {
        "player": ["0012", "Zoë"],
        "timestamp": ["1700000000", "1700000009"],
        "label": ["pro", "new"],
    }


def test_inspect_shows_roles_and_options_override_them(cli, tmp_path):
    path = text(tmp_path / "log.csv", "match,player,hp,stick x,stick y,pts\n1,4,9,0.5,1,2\n")
    assert "--column NAME=action" in cli("inspect", path).err
    given = ("match=episode", "Stick*=action", "pts=reward", "player=category")
    options = [word for each in given for word in ("--column", each)]
    assert json.loads(cli("inspect", path, "--json", *options).out)["columns"] == {
        "match": "episode",
        "player": "category",
        "hp": "observation",
        "stick x": "action",
        "stick y": "action",
        "pts": "reward",
    }
    assert "no such column" in cli("inspect", path, *options, "--column", "typo=ignore").err


def test_next_observations_are_never_observed_but_end_each_episode(read):
    data = read("episode,x,action,next_x\n0,1,0.5,2\n0,2,0.5,1\n")
    assert data.observations().tolist() == [[1], [2]]
    assert data.final_states() == data.states()[0]


def test_a_step_number_that_restarts_marks_episodes(read):
    assert read("step,x,action\n0,1,0\n1,1,0\n0,1,0\n1,1,0\n2,1,1\n").lengths.tolist() == [2, 3]


def test_two_players_in_one_episode_are_refused_until_told_apart(read):
    content = "episode,step,player,x,action\n0,0,a,1,0\n0,0,b,2,1\n0,1,a,3,0\n0,1,b,4,1\n"
    with pytest.raises(unbraid.InputError, match="--column NAME=episode"):
        read(content)
    data = read(content, columns={"episode": "episode", "player": "episode"})
    assert data.episode_ids == ["0/a", "0/b"]
    assert data.observations().ravel().tolist() == [1, 3, 2, 4]


def test_strings_are_actions_and_their_spellings_are_merged(read):
    data = read("episode,x,action\n0,1,None\n0,1, left\n0,1,Left\n0,1,left\n")
    assert actions_of(data) == ["None", "left", "left", "left"]
    assert any("'Left' as 'left'" in note for note in data.notes)


@pytest.mark.parametrize(
    ("cell", "marker"), [("", None), ("null", None), ("-1", -1), ("?", "?"), ("NaN", "nan")]
)
def test_a_missing_action_is_neither_an_id_nor_a_lost_row(read, cell, marker):
    data = read(f"episode,x,action\n0,1,2\n0,2,{cell}\n0,3,5\n", missing_action=marker)
    assert data.action_known.tolist() == [True, False, True]
    assert data.action_space.columns[0].values == (2, 5)


def test_a_comma_that_could_group_thousands_needs_the_decimal_mark(read):
    content = "episode;gold;action\n0;1,250;1\n0;980;0\n"
    with pytest.raises(unbraid.InputError, match="--decimal"):
        read(content)
    assert read(content, decimal=".").observations().ravel().tolist() == [1250, 980]
    assert read(content, decimal=",").observations().ravel().tolist() == [1.25, 980]
    assert read("episode;gold;action\n0;1.250,5;1\n", decimal=",").observations() == 1250.5


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0,#DIV/0!,1,0", r"x is '#DIV/0!' at row 2"),
        ("0,,1,0", "x is empty or NaN at row 2"),
        ("0,inf,1,0", r"x is infinite at row 2 \(episode 0, step 2"),
        ("0,1,NaN,0", "action is NaN at row 2"),
        ("0,1,1,maybe", "done must be true or false .* 'maybe' at row 2"),
        (",1,1,0", "episode is empty at row 2"),
        ("0,1,5,1,0", "has 4 columns, but this row has 5"),
    ],
)
def test_a_bad_cell_is_named(read, rows, cause):
    with pytest.raises(unbraid.InputError, match=cause):
        read(f"episode,x,action,done\n0,1,1,0\n0,2,0,0\n{rows}\n")


def test_a_bad_cell_in_a_folder_is_named_by_its_own_file_and_row(tmp_path):
    text(tmp_path / "a.csv", "x,action\n1,1\n2,0\n")
    text(tmp_path / "b.csv", "x,action\n1,1\noops,0\n")
    with pytest.raises(unbraid.InputError, match=r"b\.csv: x is 'oops' at row 1"):
        unbraid.read(tmp_path)


def test_masks_are_matched_to_strings_and_checked_against_the_actions(read):
    header = "episode,x,action,legal_up,legal_fly,legal_down\n"
    data = read(f"{header}0,1,up,1,1,0\n0,1,down,1,0,1\n")
    assert data.legal_actions().tolist() == [[False, True], [True, True]]
    with pytest.raises(unbraid.InputError, match=r"'up' at row 0 .* the mask forbids it"):
        read(f"{header}0,1,up,0,1,1\n")


@pytest.mark.parametrize(
    "scores",
    ["episode_id,score\nb,0\na,1\n", "Success;Episode\nFALSE;b\nTRUE;a\n", "id,ok\na,yes\nb,no"],
)
def test_scores_are_joined_by_id_and_become_the_last_reward(read, tmp_path, scores):
    data = read("episode,x,action\na,1,0\na,2,1\nb,3,0\n", scores=text(tmp_path / "s.csv", scores))
    assert data.step_rewards().tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("scores", "cause"),
    [("a,1", "1 episodes have no score: b"), ("a,1\nb,2\na,3", "more than one")],
)
def test_scores_that_do_not_fit_are_refused(read, tmp_path, scores, cause):
    path = text(tmp_path / "s.csv", f"episode,score\n{scores}\n")
    with pytest.raises(unbraid.InputError, match=cause):
        read("episode,x,action\na,1,0\nb,3,0\n", scores=path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('episode,x,action,note\n0,1,1,"oops\n0,2,0,\n0,3,1,\n', "note at row 0 .* never closed"),
        ("episode,x,action\n0,1,1\n0,2,0\nTotal,3,1\n", "row 2 .* not a step"),
        ("episode,x,action\n0,1,1\nNA,2,0\n", "episode is empty at row 1"),
        ("episode;gold;action\n0;1.200;1\n0;950;0\n", "'1.200' marks decimals or thousands"),
        ("episode,x,action\n0,1,tensor(0.31)\n0,2,tensor(0.5)\n", "not a number"),
        ("episode;at;x;action\n0;(1,5,2,0);0,5;1\n", "comma could mark decimals"),
        ('{"episode":18446744073709551001,"x":1,"action":1}\n', "too long to tell apart"),
        ("episode,x,action,legal_1,legal_2\n0,1,0,1,1\n0,1,1,1,1\n", "columns are for legal_1"),
    ],
)
def test_what_could_be_misread_is_refused(read, content, cause):
    with pytest.raises(unbraid.InputError, match=cause):
        read(content)


def test_a_vector_with_decimal_commas(read):
    data = read("episode;position;speed;action\n0;(1,5, 2,0, -3,0);1,5;Jump\n")
    assert data.observations().tolist() == [[1.5, 2, -3, 1.5]]


def test_a_title_that_names_the_player_is_not_the_header(read):
    data = read("Player,Session,Date,Task\nana,3,today,swim\nx,y,action,done\n1,2,0,1\n")
    assert data.observations().tolist() == [[1, 2]]


def test_masks_go_by_their_names(read):
    data = read("episode,x,action,legal_1,legal_2,legal_3\n0,1,1,1,1,0\n0,1,2,0,1,1\n")
    assert data.legal_actions().tolist() == [[1, 1], [0, 1]]
    header = "episode,x,action_move,action_fire,mask_fire_0,mask_fire_1,mask_move_0,mask_move_1"
    data = read(f"{header}\n0,1,0,0,1,0,1,1\n0,2,1,1,1,1,1,1\n")
    assert data.legal_actions()[0].tolist() == [1, 1, 1, 0]


def test_na_is_not_a_category_and_a_blank_button_is_not_a_missing_action(read):
    assert read("episode,x,action\n0,1,left\n0,2,NA\n0,3,up\n").action_known.tolist() == [1, 0, 1]
    data = read("episode,x,action_move,action_fire\n0,1,left,\n0,2,right,fire\n")
    assert actions_of(data) == [["left", ""], ["right", "fire"]]


@pytest.mark.parametrize(("second", "lengths"), [(2, [4]), (100, [2, 2])])
def test_an_episode_spans_files_only_where_its_steps_go_on(tmp_path, second, lengths):
    for name, step in (("a", 0), ("b", second)):
        text(tmp_path / f"{name}.csv", f"episode,step,x,action\n0,{step},1,0\n0,{step + 1},2,1\n")
    assert unbraid.read(tmp_path).lengths.tolist() == lengths


def test_the_future_and_the_clock_are_never_observed(read):
    data = read('episode,x,x_next,Time.time,at,action\n0,1,2,0.5,"March 14, 2026 10:00",1\n')
    assert data.observations().tolist() == [[1]]
    data = read('{"episode":0,"state":{"x":1,"timestamp":9,"player_id":4},"action":1}\n')
    assert data.observations().tolist() == [[1]]
