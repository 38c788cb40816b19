import numpy as np
import pytest
import synthetic
from hypothesis import given
from hypothesis import strategies as st

import unbraid
from unbraid.data.chunks import map_episodes, map_steps, subsample
from unbraid.data.stores.array_store import ArrayStore, size_in_bytes
from unbraid.data.stores.memmap import is_mapped, read_rows
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.training.returns import monte_carlo_returns
from unbraid.training.samplers import BlockSampler
from unbraid.training.transitions import Transitions


def counting(lengths, **more):
    rows = np.arange(sum(lengths), dtype=float)
    ids = np.repeat(np.arange(len(lengths)), lengths)
    return unbraid.Trajectories.from_arrays(
        rows[:, None], rows / 7, rewards=rows, episode_id=ids, **more
    )


@pytest.mark.parametrize(("text", "size"), [("1GB", 10**9), ("1.5 gib", 3 * 2**29), ("20M", 2e7)])
def test_a_budget_is_read_as_people_write_it(text, size):
    assert size_in_bytes(text) == size


@pytest.mark.parametrize("text", ["", "12", "-1GB", "1 ton", "1kB"])
def test_a_budget_that_makes_no_sense_is_refused(text):
    with pytest.raises(unbraid.InputError, match="--memory"):
        size_in_bytes(text)


def test_the_block_sampler_samples_rows_in_proportion_to_their_weights():
    weights = np.array([0, 1, 3, 0, 0, 0, 2, 0, 0, 4.0])
    rows = BlockSampler(10, 3, weights.__getitem__).sample(np.random.default_rng(0), 50_000)
    assert np.bincount(rows) / len(rows) == pytest.approx(weights / 10, abs=0.01)
    assert weights[rows].all()


@given(st.lists(st.integers(1, 1500), min_size=1, max_size=6))
def test_mapping_over_chunks_equals_mapping_over_the_whole_log(lengths):
    whole, streamed = (counting(lengths, history=2, memory=each) for each in ("1GB", 2**20))
    returns = map_steps(streamed, lambda part, _: monte_carlo_returns(part, 0.9))
    np.testing.assert_allclose(returns, monte_carlo_returns(whole, 0.9), atol=1e-6)
    assert np.array_equal(
        map_episodes(streamed, lambda part, _: part.final_states()), whole.final_states()
    )


@given(st.lists(st.integers(0, 49_999), min_size=2, max_size=50))
def test_scattered_rows_are_read_as_indexing_would_give_them(rows):
    array = ArrayStore(2**20).copy(np.arange(150_003).reshape(-1, 3))[1:]
    assert is_mapped(array)
    window = np.array([rows, np.roll(rows, 1)])
    assert np.array_equal(read_rows(array, window), array[window])


def test_a_sample_has_every_label():
    labels = (np.arange(400) == 13).astype(int)
    sample, episodes = subsample(counting([50] * 400), 800, labels, np.random.default_rng(0))
    assert (sample.steps, labels[episodes].sum()) == (800, 1)
    assert sample.returns.tolist() == (2500 * episodes + 1225).tolist()


def test_a_sample_of_one_long_episode_spreads_over_the_steps_that_have_actions():
    rows = np.arange(5000.0)
    actions = np.where(rows < 3000, np.nan, rows / 7)
    data = unbraid.Trajectories.from_arrays(
        rows[:, None], actions, terminals=rows == 4999, missing_action="nan"
    )
    sample, _ = subsample(data, 1600, np.zeros(1, int), np.random.default_rng(0))
    lasts = sample.observations(sample.lengths.cumsum() - 1)[:, 0]
    assert (sample.steps, sample.action_known.all(), np.ptp(lasts) > 1600) == (1600, True, True)
    assert np.array_equal(sample.terminated, lasts == 4999)


def test_the_next_state_comes_from_the_same_episode():
    data = counting([2, 2], terminals=[0, 1, 0, 0], next_observations=[[1], [8], [3], [9]])
    steps = Transitions.of(data, np.arange(4), 0.5)
    assert steps.discounts.tolist() == [0.5, 0, 0.5, 0.5]
    assert np.array_equal(steps.next_states, data.normaliser(np.float32([[1], [8], [3], [9]])))


@pytest.mark.blank_figures
def test_a_log_past_the_budget_is_fitted_reported_and_labelled_from_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    whole, labels = synthetic.linear_styles((3, 4), length=4000)
    data = unbraid.Trajectories.from_arrays(
        whole.observations(),
        whole.encoded_actions(),
        rewards=whole.step_rewards(),
        episode_id=whole.per_step(np.arange(7)),
        memory=2**20,
    )
    assert is_mapped(data.observations())
    options = {"steps": 500, "settings": {"hidden": (32, 32), "batch_size": 64}, "progress": False}
    run = unbraid.fit(data, out=tmp_path / "run", styles=2, **options)
    assert adjusted_rand_index(labels, run.styles.labels, data.lengths) == 1
    assert (
        run.evaluate(progress=False)["styles"][0]["policy_consistency"]["explained_variance"] > 0.5
    )
    assert np.array_equal(run.label(data, progress=False).labels, run.styles.labels)
    assert not list((tmp_path / "scratch").iterdir())
