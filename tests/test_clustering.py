import numpy as np
import pytest
import synthetic

import unbraid
from unbraid.evaluation.statistics import adjusted_rand_index

BRIEFLY = pytest.mark.training(steps=60)
# On the lattice, an undertrained pooled policy would make the styles seem to gain something.
IN_FULL = pytest.mark.training(steps=None, optimise=True)


def found(data, **options):
    return unbraid.cluster(data, progress=False, **options)


def agreement(styles, labels, data):
    return adjusted_rand_index(labels, styles.labels, data.lengths)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(
            lambda: synthetic.linear_styles((60, 40, 30)), id="three controllers", marks=BRIEFLY
        ),
        pytest.param(lambda: synthetic.linear_styles((150, 6)), id="a rare style", marks=BRIEFLY),
        pytest.param(synthetic.fork, id="a fork halfway", marks=BRIEFLY),
        pytest.param(synthetic.discrete_fork, id="a fork on a lattice", marks=IN_FULL),
        pytest.param(synthetic.curved_pair, id="alike to a linear policy", marks=BRIEFLY),
    ],
)
def test_distinct_styles_are_found_without_their_number(make):
    data, labels = make()
    styles = found(data)
    assert styles.count == labels.max() + 1
    assert agreement(styles, labels, data) >= 0.95
    assert (np.diff(np.bincount(styles.labels, data.lengths)) <= 0).all()
    np.testing.assert_allclose(styles.posterior.sum(1), 1, atol=1e-6)
    if make is synthetic.discrete_fork:
        # One policy that tosses a coin at the fork explains these episodes just as well.
        assert abs(styles.held_out_gain) < 0.01
    else:
        assert styles.held_out_gain > 0


@pytest.mark.training(steps=250)
@pytest.mark.parametrize("make", [synthetic.one_style_two_homes, synthetic.continuum])
def test_one_style_is_a_valid_answer(make):
    styles = found(make()[0], settings={"em.n_iter": 1})
    assert (styles.count, styles.diversity, styles.held_out_gain) == (1, 0, 0)


def test_a_given_count_is_kept_even_where_the_data_has_fewer():
    data, _ = synthetic.linear_styles((5,))
    assert sorted(set(found(data, styles=5).labels)) == [0, 1, 2, 3, 4]


@pytest.mark.training(steps=30)
def test_the_papers_posterior_and_random_starts_are_options():
    data, labels = synthetic.linear_styles((20, 20))
    exact = found(data, styles=2, settings={"em": {"start": "random"}})
    paper = found(data, styles=2, settings={"em.posterior": "paper"})
    assert agreement(exact, labels, data) == 1
    # A ratio of sums does not sharpen with the episode's length, as one of products does.
    assert paper.posterior.max(1).mean() < 0.999 < exact.posterior.max(1).mean()


def test_a_single_episode_is_one_style():
    assert found(synthetic.linear_styles((1,))[0]).labels.tolist() == [0]


def test_identical_episodes_are_one_style():
    observations = np.tile(np.linspace(0, 1, 20)[None, :, None], (30, 1, 2))
    assert found(synthetic.as_data(observations, observations / 2)).count == 1


def test_more_styles_than_episodes_is_refused():
    with pytest.raises(unbraid.InputError, match="only 3 episodes"):
        found(synthetic.linear_styles((3,))[0], styles=4)
