"""Styles that change within an episode, from the logs to all that is done with a run."""

import csv

import numpy as np
import pytest
import synthetic

import unbraid
from unbraid.envs.datasets import DATASETS
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.learners.advantage import Advantage
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor

pytestmark = pytest.mark.training(steps=60)

QUIET = {"method": "switching", "progress": False}


def agreement(labels, styles):
    return adjusted_rand_index(labels, styles.step_posterior.argmax(1), np.ones(len(labels)))


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def saved(path, data):
    arrays = {"observations": data.observations(), "rewards": data.step_rewards()}
    arrays["actions"] = data.action_space.decode(data.encoded_actions())
    np.savez(path, **arrays, terminals=np.arange(data.steps) % 300 == 299)
    return path


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, (data, labels) = tmp_path_factory.mktemp("turns"), synthetic.taking_turns(count=3)
    options = {
        "learner": "bc",
        "steps": 400,
        "settings": {"hidden": (16, 16), "batch_size": 64, "learning_rate": 0.01},
    }
    data = unbraid.read(saved(folder / "logs.npz", data))
    unbraid.fit(data, out=folder / "run", **options, **QUIET)
    return unbraid.load(folder / "run"), data, labels


def test_it_finds_the_styles_their_switches_and_how_long_they_last(fitted):
    run, _, labels = fitted
    assert run.styles.count == 3
    assert agreement(labels, run.styles) > 0.97
    assert 1 / (1 - np.diag(run.styles.transitions)) == pytest.approx([100] * 3, rel=0.3)
    earned = sorted(each.mean_return for each in run.manifest.styles)
    assert earned == pytest.approx([0, 300, 600], abs=10)
    assert run.manifest.styles[run.best].mean_return == earned[-1]


def test_the_files_cover_every_step_and_name_each_episodes_main_style(fitted):
    run, _, _ = fitted
    rows, steps = rows_of(run.path / "segments.csv"), np.full((30, 300), -1)
    assert list(rows[0]) == ["episode", "start", "stop", "style", "confidence"]
    for episode, start, stop, style in ([*map(int, list(row.values())[:4])] for row in rows):
        steps[episode, start:stop] = style
    assert np.array_equal(steps.ravel(), run.styles.step_posterior.argmax(1))
    for row, own in zip(rows_of(run.path / "episodes.csv"), steps, strict=True):
        assert np.sum(own == int(row["style"])) >= np.bincount(own).max() - 2
    page = (run.path / "report.html").read_text()
    assert 'id="timelines"' in page
    assert "Transitions" in page


def test_the_levels_join_the_episodes_main_styles(fitted):
    run, _, _ = fitted
    levels = rows_of(run.path / "levels.csv")
    assert list(levels[0]) == ["episode", "1", "2", "3"]
    main = [row["style"] for row in rows_of(run.path / "episodes.csv")]
    assert [row["3"] for row in levels] == main
    assert len({row["2"] for row in levels}) == 2
    assert len({(row["2"], row["3"]) for row in levels}) == 3
    assert run.styles.tree.supported == 3


def test_each_policy_learns_its_own_steps_alone(fitted):
    run, data, _ = fitted
    found, seen = run.styles.step_posterior.argmax(1), data.observations()
    done = data.action_space.decode(data.encoded_actions())
    for style in range(3):
        errors = run.policy(style).act(seen[found == style]) - done[found == style]
        assert errors.std() < 0.4


def test_a_styles_value_excludes_the_rewards_of_the_next_style(fitted):
    run, data, labels = fitted
    pieces, styles = run.styles.segmented(data)
    trainer = Trainer((16,), 1600, 64, np.random.default_rng(0), Monitor())
    advantages = Advantage(rank=4, discount=0.9, td_lambda=0.9).advantages(
        pieces, styles.posterior, trainer
    )
    # Every style's reward is steady. Run on into the next style's, these would be near ±5.
    before = np.flatnonzero(np.diff(labels))
    assert np.median(np.abs(advantages[before - 2])) < 0.5


def test_label_and_select_work_on_segments(fitted, cli, tmp_path):
    run, data, _ = fitted
    logs = run.path.parent / "logs.npz"
    assert "segments to" in cli("label", run.path, logs, "--out", tmp_path / "new.csv").out
    ours, again = rows_of(run.path / "segments.csv"), rows_of(tmp_path / "new.csv")
    assert [{key: row[key] for key in ours[0]} for row in again] == ours
    assert np.mean([row["novel"] == "1" for row in again]) < 0.1

    segments = run.styles.segments
    own = segments.style == 1
    assert run.select(1, tmp_path / "one-v0", progress=False) == own.sum()
    chosen, steps = unbraid.read(tmp_path / "one-v0"), run.styles.step_posterior.argmax(1) == 1
    assert np.array_equal(chosen.observations(), data.observations()[steps])
    assert chosen.terminated.tolist() == (segments.stop[own] == 300).tolist()


def test_the_tracker_follows_a_switch_within_a_few_steps(fitted):
    run, data, _ = fitted
    tracker, done = run.tracker(), data.action_space.decode(data.encoded_actions())
    named = [tracker.update(data.observations()[at], done[at]).argmax() for at in range(300)]
    assert len(set(named)) > 1
    assert np.mean(named == run.styles.step_posterior[:300].argmax(1)) > 0.95


def test_the_command_exports_both_bots(fitted, cli, tmp_path):
    for name, style in (("switch", "switch"), ("blend", "0=0.7, 2=0.3")):
        assert cli("export", fitted[0].path, "--style", style, "--out", tmp_path / name).code == 0
    fitted[0].export(fitted[0].blend({0: 7, 2: 3}), tmp_path / "same")
    assert (tmp_path / "same").read_bytes() == (tmp_path / "blend").read_bytes()
    refused = cli("export", fitted[0].path, "--style", "0=1,0=2", "--out", tmp_path / "twice")
    assert (refused.code, "each style once" in refused.err) == (2, True)


def test_one_long_episode_with_discrete_and_missing_actions_streams():
    data, labels = synthetic.taking_turns(episodes=1, length=9000, discrete=True)
    actions = np.where(np.arange(9000) % 7 == 3, -1, data.encoded_actions()[:, 0]).astype(int)
    data = unbraid.Trajectories.from_arrays(
        data.observations(), actions, episode_id=np.zeros(9000), missing_action=-1
    )
    styles = unbraid.cluster(data.replace(budget=2**22), styles=2, **QUIET)
    assert agreement(labels, styles) > 0.85


def test_without_switches_it_gives_what_em_gives():
    data, _ = synthetic.linear_styles([20, 20], length=150)
    em, ours = unbraid.cluster(data, progress=False), unbraid.cluster(data, **QUIET)
    assert np.array_equal(ours.posterior, em.posterior)
    assert np.array_equal(ours.segments.style, em.labels)
    assert np.array_equal(ours.transitions, np.eye(2))


def test_the_grids_players_take_turns():
    arrays = DATASETS["grid-switching"].record(20, 0)
    ends = arrays["terminals"] | arrays["timeouts"]
    changes = np.flatnonzero((np.diff(arrays["step_label"]) != 0) & ~ends[:-1]) + 1
    edges = np.union1d(changes, np.append(0, np.flatnonzero(ends) + 1))
    turns = np.diff(edges)[np.isin(edges[1:], changes)]
    assert (ends.sum(), len(arrays["episode_won"])) == (20, 20)
    assert 20 <= turns.min() < turns.max() <= 50


def test_a_log_too_short_for_its_styles_is_refused_with_the_remedy():
    data, _ = synthetic.taking_turns(episodes=1, length=120)
    with pytest.raises(unbraid.InputError, match=r"switching\.window"):
        unbraid.cluster(data, styles=2, **QUIET)
