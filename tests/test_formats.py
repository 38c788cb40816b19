"""Run folders as each format version wrote them. They are never regenerated."""

from pathlib import Path

import numpy as np
import players
import pytest

import unbraid

RUNS = Path(__file__).parent / "runs"


def test_version_1_opens_and_acts_as_it_did():
    run = unbraid.load(RUNS / "version-1")
    assert (run.best, run.styles.labels.tolist()) == (1, [1, 1, 1, 0, 0, 0, 0])
    assert run.policy(0).act([0.5, -1, 0, 1]) == pytest.approx([-0.39077, -0.70160], abs=1e-4)
    assert run.policy(1).act([0.5, -1, 0, 1]) == pytest.approx([0.39012, 0.33405], abs=1e-4)


def test_version_2_opens_and_acts_as_it_did():
    run, squashed = (unbraid.load(RUNS / name) for name in ("version-2", "version-2-squashed"))
    assert run.policy("best").act([-0.7, 0.7]).ravel() == pytest.approx([10, -10.157], abs=1e-3)
    assert run.in_support([0, 0, 0], [10, 0, -10]).tolist() == [True, False, True]
    assert squashed.policy("best").act([0.7]) == pytest.approx([-2.9719], abs=1e-3)


def test_version_4_opens_and_encodes_images_as_it_did():
    run, frames = unbraid.load(RUNS / "version-4"), np.zeros((2, 36, 36), np.uint8)
    frames[0, 15:20, 6:11] = frames[1, 15:20, 24:29] = 255
    seen = {"camera": frames, "speed": np.zeros((2, 1))}
    assert [run.policy(style).act(seen).tolist() for style in (0, 1)] == [[1, 0], [0, 1]]


def test_version_3_opens_and_is_evaluated_without_its_logs():
    run = unbraid.load(RUNS / "version-3")
    assert run.policy("best").act([0.5, -1]) == pytest.approx([0.55418], abs=1e-4)
    shown = run.evaluate(progress=False)
    assert shown["styles_are_real"]
    estimate = shown["best_policy"]["estimate"]
    assert estimate["mean_return"] == pytest.approx(9.6384, abs=1e-3)
    assert (estimate["cannot_tell"], estimate["interval"]) == ("unchecked", None)

    # Its two players, and a stranger who does nothing.
    states = np.random.default_rng(1).normal(size=(60, 2))
    actions = np.repeat([1, -1, 0], 20)[:, None] * (0.5 + 0.2 * states[:, :1])
    new = unbraid.Trajectories.from_arrays(
        observations=states, actions=actions, timeouts=np.arange(60) % 20 == 19
    )
    found = run.label(new, progress=False)
    assert (found.labels[:2].tolist(), found.novel.tolist()) == ([1, 0], [False, False, True])


def test_version_4_keeps_its_segments_and_its_switch():
    run = unbraid.load(RUNS / "version-4-switching")
    assert run.styles.segments.stop[:4].tolist() == [128, 200, 39, 140]
    assert run.styles.transitions[0] == pytest.approx([0.98923, 0.01077], abs=1e-5)
    acted = run.policy("switch").act([-0.12853466, 1.3664634, -0.6651947])
    assert acted == pytest.approx([0.10626, 2.50989, -0.32498], abs=1e-4)


def test_version_5_keeps_its_tree_and_its_players_and_labels_new_ones(tmp_path):
    run = unbraid.load(RUNS / "version-5")
    acted = [run.policy(style).act({"x": 1, "y": 0})[0] for style in (0, 1)]
    assert acted == pytest.approx([1.24239, -1.21732], abs=1e-4)
    assert (run.styles.groups.column, run.styles.groups.names) == ("gamer", players.PLAYERS)
    assert (run.styles.tree.supported, run.styles.tree.splits[0].kind) == (2, "actions")
    assert run.styles.tree.levels[:, 1].tolist() == players.STYLES.tolist()
    assert run.evaluate(progress=False)["styles_are_real"] is True

    new = players.write(tmp_path / "new.csv", players.columns(seed=1))
    assert run.label(new, progress=False).labels.tolist() == players.STYLES.tolist()


def test_version_6_plays_as_it_did_with_its_memory_its_dial_and_its_chunks():
    keys = unbraid.load(RUNS / "version-6").policy(0, skill=0.3).player(sample=False)
    assert [keys.act([0.1]) for _ in range(9)] == [0, 0, 0, 0, 3, 3, 3, 3, 0]
    hand = unbraid.load(RUNS / "version-6-flow").policy(0).player(sample=False)
    xs = [hand.act([0.1, 0.1])[0] for _ in range(11)]
    assert xs[:2] + xs[-2:] == pytest.approx([0.1236, 0.1468, 0.3308, 0.1236], abs=2e-4)


def test_version_8_takes_the_best_candidate_as_it_did():
    run = unbraid.load(RUNS / "version-8")
    actions = [run.policy(style).act([0.1, 0.1]) for style in range(2)]
    assert np.ravel(actions) == pytest.approx([0.1069, 0.8269], abs=2e-4)
