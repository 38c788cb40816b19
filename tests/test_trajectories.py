import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid import InputError, Trajectories


def flags(text):
    return np.array([mark == "1" for mark in text])


def made(steps, actions=None, **more):
    actions = np.linspace(0.1, 0.9, steps) if actions is None else actions
    return Trajectories.from_arrays(np.arange(float(steps)), actions, **more)


def test_terminal_wins_over_timeout_and_the_callers_arrays_stay():
    terminals, timeouts = flags("010000"), flags("010001")
    data = made(6, terminals=terminals, timeouts=timeouts)
    assert data.terminated.tolist() == [True, False]
    assert timeouts.tolist() == flags("010001").tolist()
    assert terminals.tolist() == flags("010000").tolist()


def test_rows_after_the_last_flag_are_a_truncated_episode_with_a_note():
    data = made(5, terminals=flags("01000"))
    assert data.lengths.tolist() == [2, 3]
    assert data.terminated.tolist() == [True, False]
    assert "3 rows after the last end flag" in data.notes[0]


def test_a_run_of_terminal_flags_is_one_end():
    data = made(8, terminals=flags("00111001"))
    assert data.lengths.tolist() == [5, 3]
    assert "one end" in data.notes[0]


def test_flags_on_every_row_are_episodes_of_one_step():
    assert made(3, terminals=flags("111")).lengths.tolist() == [1, 1, 1]


def test_without_boundaries_it_asks_for_an_episode_column_or_a_length():
    with pytest.raises(InputError, match=r"episode column.*--episode-length"):
        made(5)
    data = made(5, episode_length=2)
    assert (data.lengths.tolist(), data.episode_ids) == ([2, 2, 1], ["0", "1", "2"])


def test_only_the_last_piece_of_a_cut_episode_ends_and_the_others_see_what_follows():
    data = made(6, terminals=flags("000011"), episode_id=list("aaaaab"), episode_length=3)
    assert data.episode_ids == ["a/0", "a/1", "b"]
    assert data.terminated.tolist() == [False, True, True]
    assert data.final_states()[0] == data.states()[3]


def test_two_recordings_that_both_count_from_zero_keep_their_order():
    ids, rewards = [0, 0, 1, 1, 0, 0, 1, 1], [0, 1, 0, 2, 0, 3, 0, 4]
    data = made(8, episode_id=ids, terminals=flags("01010101"), rewards=rewards)
    assert data.returns.tolist() == [1, 2, 3, 4]
    assert "an episode id goes on after an end flag" in data.notes[0]


def test_history_never_reaches_into_another_episode():
    data = made(5, timeouts=flags("00101"), history=2)
    assert data.observations().tolist() == [[0, 0], [0, 1], [1, 2], [3, 3], [3, 4]]


def test_a_map_coordinate_keeps_its_small_changes():
    northing = 5.4e6 + np.array([0, 0.01, 0.02])
    data = Trajectories.from_arrays(northing, [0.5] * 3, timeouts=flags("001"))
    np.testing.assert_allclose(data.observations().ravel(), [0, 0.01, 0.02], atol=1e-6)
    assert data.observation_space.features([northing[1]]) == data.observations()[1]


def test_one_hot_actions_are_one_discrete_column():
    actions = np.eye(4, dtype=int)[[0, 3, 1]]
    data = made(3, actions, timeouts=flags("001"))
    assert data.action_kind == "discrete"
    assert np.array_equal(data.action_space.decode(data.encoded_actions()), actions)


def test_next_observations_show_resets_without_timeouts():
    data = made(5, terminals=flags("00001"), next_observations=[1.0, 9.0, 3.0, 4.0, 5.0])
    assert data.lengths.tolist() == [2, 3]
    assert data.terminated.tolist() == [False, True]


def test_interleaved_episodes_are_grouped_in_order_of_appearance():
    data = made(5, episode_id=["b", "a", "b", "a", "b"], rewards=[1, 10, 2, 20, 4])
    assert data.episode_ids == ["b", "a"]
    assert data.returns.tolist() == [7, 30]
    assert data.observations().ravel().tolist() == [0, 2, 4, 1, 3]


@given(st.lists(st.tuples(st.integers(2, 6), st.booleans()), min_size=1, max_size=8))
def test_flags_give_back_the_episodes_that_made_them(episodes):
    lengths, ended = map(np.array, zip(*episodes, strict=True))
    terminals, timeouts = np.zeros((2, lengths.sum(), 1), np.float32)
    terminals[lengths.cumsum() - 1, 0], timeouts[lengths.cumsum() - 1, 0] = ended, ~ended
    data = made(lengths.sum(), terminals=terminals, timeouts=timeouts)
    assert data.lengths.tolist() == lengths.tolist()
    assert data.terminated.tolist() == ended.tolist()


@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e30, "absurdly large")]
)
def test_unusable_values_are_named_by_column_episode_and_row(arrays, value, fault):
    arrays["observations"][23, 2] = value
    with pytest.raises(InputError, match=rf"column 2 is {fault}.* row 23 \(episode 2, step 3"):
        Trajectories.from_arrays(**arrays)


def test_mismatched_lengths_are_named(arrays):
    arrays["rewards"] = arrays["rewards"][:-1]
    with pytest.raises(InputError, match="observations has 60 rows, but rewards has 59"):
        Trajectories.from_arrays(**arrays)


def test_later_changes_to_the_callers_arrays_do_not_reach_the_data(arrays):
    data = Trajectories.from_arrays(**arrays)
    before = data.observations().copy()
    arrays["observations"][:] = 0
    assert np.array_equal(data.observations(), before)


def test_whole_numbers_are_taken_as_action_ids_with_a_note_unless_overridden():
    ids = np.array([0.0, 2.0, 3.0, -1.0])
    guessed = made(4, ids, timeouts=flags("0001"))
    assert guessed.action_kind == "discrete"
    assert "--action-kind continuous" in guessed.notes[0]
    assert (
        made(4, ids, timeouts=flags("0001"), action_kind="continuous").action_kind == "continuous"
    )


def test_the_guess_looks_at_every_row():
    actions = np.append(np.ones(9999), 0.5)
    assert made(10_000, actions, episode_id=np.zeros(10_000)).action_kind == "continuous"


@given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=30))
def test_ids_come_back_as_they_went_in(ids):
    data = made(len(ids), ids, episode_id=np.zeros(len(ids)))
    assert data.action_space.decode(data.encoded_actions()).tolist() == ids


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=1, max_size=30))
def test_continuous_actions_come_back_in_their_own_units(amounts):
    data = made(len(amounts), amounts, episode_id=np.zeros(len(amounts)), action_kind="continuous")
    decoded = data.action_space.decode(data.encoded_actions())
    np.testing.assert_allclose(decoded.ravel(), amounts, atol=1e-2)
