"""Run folders as each format version wrote them. They are never regenerated."""

from pathlib import Path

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
