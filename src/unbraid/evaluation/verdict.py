"""Whether the styles are real."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from unbraid.clustering.contrast import contrast
from unbraid.clustering.crossfit import MOST_ROWS, CrossFit
from unbraid.clustering.merging import LEAST_EPISODES, Merger, neighbours
from unbraid.clustering.styles import Styles
from unbraid.data.parts import for_episodes
from unbraid.data.tables.roles import key_of
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.agreement import adjusted_rand_index
from unbraid.evaluation.findings import LEAST_AGREEMENT, LEAST_GAIN, Doubt, Tracked, Verdict
from unbraid.evaluation.held_out import HeldOut
from unbraid.training.monitor import Monitor
from unbraid.training.threads import together

RESTARTS = 2
STARTS = 3
TRACKING_ACCURACY = 0.9
CIRCUMSTANCE = re.compile(
    r"(.+_)?(source|file|filename|path|session|task|level|map|scene|env|environment)s?(_.+)?"
)


def verdict_on(
    styles: Styles, data: Trajectories, held_out: HeldOut, rng: np.random.Generator
) -> Verdict:
    if styles.count == 1:
        return Verdict(None)
    own, *others = rng.spawn(1 + RESTARTS)
    restarts = [
        partial(_restart, held_out, held_out.starts.best(styles.count, STARTS), each)
        for each in others
    ]
    jobs: list[Callable[[], Any]] = [lambda: tuple(_doubts(held_out, own)), *restarts]
    # Each holds as many states as the budget allows one piece of work.
    roomy = data.rows_at_once >= min(data.steps, MOST_ROWS)
    doubts, *agreements = together(*jobs) if roomy else [job() for job in jobs]
    agreement = float(np.mean(agreements))
    real = not doubts and agreement >= LEAST_AGREEMENT and styles.held_out_gain >= LEAST_GAIN
    return Verdict(real, agreement, doubts, tuple(tracked(styles.labels, data)))


def _doubts(held_out: HeldOut, rng: np.random.Generator) -> list[Doubt]:
    """The tests that decide the number of styles. The costly one waits for the others to pass."""
    sizes = np.bincount(held_out.labels, minlength=held_out.count)
    if small := np.flatnonzero(sizes < LEAST_EPISODES).tolist():
        return [Doubt(tuple(small), "too few")]
    state = held_out.round()
    pairs = state.pairs()
    return [Doubt(pair, "no gap") for pair in pairs if state.touching(pair)] or [
        Doubt(pair, "act alike")
        for pair in neighbours(pairs)
        if not state.differ(pair, contrast(held_out.networks, state.labels, pair, rng))
    ]


def _restart(held_out: HeldOut, labels: np.ndarray, rng: np.random.Generator) -> float:
    """How well EM from the starting `labels` agrees with the run."""
    sample, count = held_out.sample, held_out.count
    # As in the search, networks judge only where they have a few episodes of each cluster.
    if len(sample) >= 8 * count:
        networks = CrossFit(sample, labels, held_out.networks.slots, rng)
        merger = Merger(networks, held_out.starts, rng, Monitor())
        labels = merger.run(labels, count, lambda _: None)
    return adjusted_rand_index(held_out.labels, labels, sample.steps)


def tracked(labels: np.ndarray, data: Trajectories) -> Iterator[Tracked]:
    """What gives the styles away by itself. Every style counts the same."""
    shares = 1 / np.bincount(labels)[labels]
    tree = DecisionTreeClassifier(
        max_leaf_nodes=labels.max() + 1, min_samples_leaf=LEAST_EPISODES, random_state=0
    )
    lengths = data.lengths[:, None]
    groupings: dict[str | None, np.ndarray] = {
        None: tree.fit(lengths, labels, shares).apply(lengths),
        **_circumstances(data),
    }
    for column, values in groupings.items():
        distinct, groups = np.unique(values, return_inverse=True)
        table = np.zeros((len(distinct), labels.max() + 1))
        np.add.at(table, (groups, labels), shares)
        accuracy = float(table.max(1).sum() / table.sum())
        if accuracy >= TRACKING_ACCURACY and len(distinct) * LEAST_EPISODES <= len(labels):
            yield Tracked(column, accuracy)


def _circumstances(data: Trajectories) -> dict[str | None, np.ndarray]:
    """Metadata that names a task or a file, and observed categories that no episode changes."""
    found: dict[str | None, np.ndarray] = {
        name: np.array(values, object)
        for name, values in data.metadata.items()
        if CIRCUMSTANCE.fullmatch(key_of(name))
    }
    space = data.observation_space
    kinds = [(at, p) for at, p in enumerate(space.number_parts) if p.width == len(p.categories)]

    def lasting(part: Trajectories, _: slice) -> np.ndarray:
        """[episode, kind]: the category, or -1 where it changes."""
        blocks = space.split(part.step_observations())
        ids = np.column_stack([blocks[at].argmax(1) for at, _ in kinds])
        low, high = (end.reduceat(ids, part.starts) for end in (np.minimum, np.maximum))
        return np.where(low == high, low, -1)

    for (_, kind), ids in zip(kinds, for_episodes(data, lasting).T if kinds else (), strict=True):
        if (ids >= 0).all():
            found[kind.name] = ids
    return found
