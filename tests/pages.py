"""Reports of styles that are given by hand, so that nothing is trained."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from kinds import untrained
from msgspec import structs

import unbraid
from unbraid.clustering.kernel_means import random_frequencies
from unbraid.clustering.styles import Split, Tree
from unbraid.data.trajectories import Groups
from unbraid.report.page import report_html

RUNS = Path(__file__).parent / "runs"
SCRIPT = "<script>alert(1)</script>"
LENGTH = 30
# Ten players with six matches each. Seven go left, two go right, and one goes ahead and fires.
OWNERS = np.arange(60) % 10
LABELS = np.array([0] * 7 + [1] * 2 + [2])[OWNERS]
PLAYERS = (*(f"p{at}" for at in range(1, 9)), "p11", SCRIPT)
IDS = [f"{at}-{'0123456789abcdef' * 4}" for at in range(100, 160)]
# The first two styles part last. The finest level halves the largest one, without support.
TREE = Tree(
    np.where(OWNERS < 3, 3, LABELS),
    np.array([[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 2, 2], [0, 0, 0, 3]]),
    (
        Split("actions", 1e-9, 9, True),
        Split("endings", 1e-3, 5, True),
        Split("states", 0.4, 1, False),
    ),
)
GROUPS = Groups("player", PLAYERS, OWNERS)


def game():
    """Its columns, as [episode, step]."""
    rng, shape = np.random.default_rng(0), (len(LABELS), LENGTH)
    each = np.ones(shape, int)
    heading = np.array([-1, 1, 0])[LABELS, None] + rng.normal(0, 0.5, shape)
    fire = rng.random(shape) < np.array([0.1, 0.4, 0.9])[LABELS, None]
    return {
        "episode": np.repeat(IDS, LENGTH).reshape(shape),
        "player": np.repeat(np.array(PLAYERS)[OWNERS], LENGTH).reshape(shape),
        "match_id": each * (np.arange(len(LABELS))[:, None] // 2 * 11),
        "meta_ping": each * rng.integers(20, 900, (len(LABELS), 1)),
        "x": heading.cumsum(1) - heading,
        "y": rng.normal(1, 0.2, shape).cumsum(1),
        "wind": rng.normal(size=shape),
        "action_steer": heading,
        "action_fire": fire * 1,
        "reward": 1.0 * (fire & (rng.random(shape) < 0.5)),
    }


def read(columns):
    return unbraid.read(pa.table({name: np.ravel(values) for name, values in columns.items()}))


def run_of(data, labels, verdict=None, **fields):
    """An old run, with its styles replaced. `fields` are those of `Styles`."""
    run, rng = unbraid.load(RUNS / "version-3"), np.random.default_rng(0)
    manifest, found, count = run.manifest, run.manifest.assessment, labels.max() + 1
    run.novelty_models, run.styles = (
        (),
        replace(
            run.styles,
            posterior=np.eye(count)[labels],
            clones=(untrained(data, rng),) * count,
            frequencies=random_frequencies(data.state_size, rng),
            **fields,
        ),
    )
    records = tuple(
        structs.replace(
            manifest.styles[0],
            episodes=int(own.sum()),
            steps=int(data.lengths[own].sum()),
            mean_return=None if data.returns is None else float(data.returns[own].mean()),
        )
        for own in labels == np.arange(count)[:, None]
    )
    run.manifest = structs.replace(
        manifest,
        data=structs.replace(manifest.data, episodes=data.episodes, steps=data.steps),
        styles=records,
        best=None,
        assessment=structs.replace(
            found,
            verdict=structs.replace(found.verdict, **verdict or {}),
            styles=found.styles[:1] * count,
            estimates=None,
        ),
    )
    return run


def html_of(run, data):
    return report_html(run, data, (), (), {}, {})
