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


def test_no_boundaries_is_refused():
    with pytest.raises(InputError, match="nothing marks where episodes end"):
        made(4)


def test_next_observations_show_resets_without_timeouts():
    data = made(5, terminals=flags("00001"), next_observations=[1.0, 9.0, 3.0, 4.0, 5.0])
    assert data.lengths.tolist() == [2, 3]
    assert data.terminated.tolist() == [False, True]


def test_interleaved_episodes_are_grouped_in_order_of_appearance():
    data = made(5, episode_id=["b", "a", "b", "a", "b"], rewards=[1, 10, 2, 20, 4])
    assert data.episode_ids == ["b", "a"]
    assert data.returns.tolist() == [7, 30]
    assert data.raw_observations().ravel().tolist() == [0, 2, 4, 1, 3]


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
    before = data.raw_observations().copy()
    arrays["observations"][:] = 0
    assert np.array_equal(data.raw_observations(), before)


def test_whole_numbers_are_guessed_to_be_ids_aloud_and_can_be_overridden():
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
def test_amounts_come_back_in_their_own_units(amounts):
    data = made(len(amounts), amounts, episode_id=np.zeros(len(amounts)), action_kind="continuous")
    decoded = data.action_space.decode(data.encoded_actions())
    np.testing.assert_allclose(decoded.ravel(), amounts, atol=1e-2)
