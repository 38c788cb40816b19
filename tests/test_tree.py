"""The tree of styles that a run keeps, and the verdict on one of its levels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import players
import pytest
import synthetic
from sklearn.metrics import adjusted_rand_score

import unbraid
from unbraid.clustering.geometry import UNIFORM_SEPARATION
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.second_search import SecondSearch
from unbraid.evaluation.verdict import verdict_on
from unbraid.report.verdict import verdict_lines

pytestmark = [pytest.mark.blank_figures, pytest.mark.training(steps=40)]

# Two families far apart. The second has two styles, which are nearer to each other.
TRUTH = np.repeat([0, 1, 2], [20, 14, 10])


def with_gains(gains):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(len(gains), 60, 2))
    actions = np.reshape(gains, (len(gains), 1, -1)) * states
    return synthetic.as_data(states, actions + rng.normal(0, 0.3, states.shape))


@pytest.fixture(scope="module")
def data():
    return with_gains(np.array([[-1, -1], [1, 1], [1, 0]])[TRUTH])


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree") / "run"
    unbraid.cluster(data, out=folder, progress=False)
    return unbraid.load(folder)


def verdict_if(labels, data):
    """On styles that no search has found. It reads nothing of a run but its labels."""
    old, rng = unbraid.load(Path(__file__).parent / "runs/version-3"), np.random.default_rng(0)
    styles = replace(old.styles, posterior=np.eye(labels.max() + 1)[labels])
    search = SecondSearch.of(data.replace(groups=styles.groups), 0)
    held_out = HeldOut(data, styles, search.units.sample, rng)
    return verdict_on(styles, data, held_out, search)


def test_the_default_level_is_the_finest_that_is_supported(run):
    tree = run.styles.tree
    assert run.styles.labels.tolist() == TRUTH.tolist()
    assert [split.supported for split in tree.splits] == [True, True, False, False, False]
    assert [split.p_value <= 0.05 for split in tree.splits] == [True, True, False, False, False]
    assert [split.kind for split in tree.splits[:2]] == ["actions", "actions"]
    assert adjusted_rand_score(TRUTH > 0, tree.levels[:, 1]) == 1


def test_levels_csv_has_a_column_for_each_count_and_each_divides_the_last(run):
    table = players.read(run.path / "levels.csv")
    assert list(table) == ["episode", *"123456"]
    assert table["episode"] == [str(at) for at in range(len(TRUTH))]
    assert table["3"] == players.read(run.path / "episodes.csv")["style"]
    for count in range(2, 7):
        coarse, fine = table[str(count - 1)], table[str(count)]
        assert set(fine) == set(map(str, range(count)))
        assert len(set(zip(coarse, fine, strict=True))) == count


def test_a_given_count_cuts_the_same_tree(run, data):
    two = unbraid.cluster(data, styles=2, progress=False)
    assert two.tree.splits == run.styles.tree.splits
    assert adjusted_rand_score(run.styles.tree.levels[:, 1], two.labels) == 1
    assert adjusted_rand_score(TRUTH, two.tree.levels[:, 2]) == 1


def test_true_styles_are_real(run):
    shown = run.evaluate(progress=False)
    assert shown["styles_are_real"] is True
    assert shown["verdict"].startswith("The 3 styles are real.")


def test_halves_of_a_continuum_are_not_real():
    gains = np.random.default_rng(1).normal(1, 0.3, 80)
    verdict = verdict_if(1 * (gains > 1), with_gains(gains))
    assert (verdict.status, verdict.real, verdict.candidates) == ("not real", False, ())
    assert [(doubt.styles, doubt.cause) for doubt in verdict.doubts] == [((0, 1), "no gap")]


def test_halves_of_an_even_spread_which_is_the_borderline_are_never_called_real():
    gains = np.linspace(0.5, 1.5, 80)
    verdict = verdict_if(1 * (gains > 1), with_gains(gains))
    assert (verdict.real, verdict.separation) == (False, pytest.approx(UNIFORM_SEPARATION, abs=0.5))


def test_a_style_of_two_episodes_is_unsure_and_both_counts_are_named(run):
    labels = np.repeat([0, 1, 2], [20, 14, 2])
    verdict = verdict_if(labels, with_gains(np.array([-1, 1, 3])[labels]))
    assert (verdict.status, verdict.real, verdict.candidates) == ("unsure", False, (2, 3))
    assert [(doubt.styles, doubt.cause) for doubt in verdict.doubts] == [((2,), "too few")]

    headline, reason, *_ = verdict_lines(run.manifest, verdict)
    assert headline == "The 3 styles are unsure: there may be 2 or 3."
    assert reason.startswith("Style 2 has too few")


def test_one_style_for_a_log_that_has_three_is_unsure(data):
    verdict = verdict_if(np.zeros(data.episodes, int), data)
    assert (verdict.status, verdict.real, verdict.candidates) == ("unsure", None, (1, 3))
