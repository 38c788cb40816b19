"""Named state and action features of a sample of each style's steps, in the log's own units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from unbraid.data.angles import continuous_values
from unbraid.data.trajectories import Trajectories
from unbraid.report.formatting import quote
from unbraid.report.plane import (
    Columns,
    Pair,
    Plane,
    controlled_pair,
    discriminative_pair,
    named_positions,
    stack_pair,
)

if TYPE_CHECKING:  # Importing `unbraid.envs` imports Gymnasium.
    from unbraid.envs.vocabulary import Vocabulary

MAX_ROWS = 12_000  # Per style.
MAX_EPISODES = 1000  # Per style.
MAX_VALUES = 10**7  # In the whole sample.
MAX_COLUMNS = 200
MAX_OBJECTS = 8
STILL = 0.05  # A fraction of the mean speed.


@dataclass(frozen=True, eq=False)
class Features:
    """A table of features. A flag (a boolean) is named by a clause, and a number by a noun."""

    names: list[str]
    is_flag: np.ndarray
    values: np.ndarray  # [row, column]
    episodes: np.ndarray  # [row]
    styles: np.ndarray
    weights: np.ndarray  # These correct for the oversampling of small styles.

    @classmethod
    def of(
        cls, columns: Columns, episodes: np.ndarray, labels: np.ndarray, sizes: np.ndarray
    ) -> "Features":
        """Keeps the `MAX_COLUMNS` columns whose means differ most between the styles.

        The weights of a style's rows add up to the `sizes` of all its episodes.
        """
        styles = labels[episodes]
        counts = np.bincount(styles)

        def difference(name: str) -> float:
            values = columns[name].astype(float)
            means = np.bincount(styles, values)[counts > 0] / counts[counts > 0]
            return float(means.std() / (values.std() or 1))

        kept = set(sorted(columns, key=difference)[-MAX_COLUMNS:])
        names = [name for name in columns if name in kept]
        is_flag = np.array([columns[name].dtype == bool for name in names], bool)
        values = np.column_stack([np.zeros((len(styles), 0)), *(columns[name] for name in names)])
        weights = np.bincount(labels, sizes)[styles] / counts[styles]
        return cls(names, is_flag, values, episodes, styles, weights)

    def select(self, mask: np.ndarray, column: int) -> "Features":
        per_row = self.values[:, [column]], self.episodes, self.styles, self.weights
        return Features([self.names[column]], self.is_flag[[column]], *(x[mask] for x in per_row))

    def with_flags(self, flags: Columns) -> "Features":
        """Returns the same rows with `flags` as their only columns."""
        values = np.column_stack(list(flags.values())).astype(float)
        return replace(self, names=list(flags), is_flag=np.ones(len(flags), bool), values=values)

    def means(self, mask: np.ndarray) -> np.ndarray:
        weights = self.weights * mask
        return weights @ self.values / weights.sum()


@dataclass(frozen=True, eq=False)
class StepSample:
    rows: np.ndarray  # Indices into the log, in random order within each style.
    states: Features  # This has no columns if the observations are only images.
    actions: Features
    changes: Features  # The continuous actions' changes since the previous step.
    endings: Features  # The state features of each episode's last step.
    plane: Plane | None
    reward_events: Mapping[float, str]

    @property
    def styles(self) -> np.ndarray:
        return self.actions.styles

    @classmethod
    def of(
        cls, data: Trajectories, labels: np.ndarray, vocabulary: "Vocabulary | None" = None
    ) -> "StepSample":
        """Samples steps from `data`, in which every step must have an action."""
        rows = _sample_rows(data, labels)
        episodes, encoded = data.episode_of(rows), data.encoded_actions(rows)
        sampled, ones = np.unique(episodes), np.ones(data.episodes)
        per_step = partial(Features.of, episodes=episodes, labels=labels, sizes=data.lengths)
        per_episode = partial(Features.of, episodes=sampled, labels=labels, sizes=ones)
        if vocabulary and vocabulary.action_kind == data.action_kind:

            def observe(log: Trajectories, block: np.ndarray) -> Columns:
                return vocabulary.state_features(log.arrays.numbers.latest[block])

            raw, pair = observe(data, rows), vocabulary.position
            board = Plane(pair, True, stack_pair(raw, pair), observe, vocabulary.landmarks)
            decoded = data.action_space.decode(encoded)
            actions = vocabulary.action_features(data.arrays.numbers.latest[rows], decoded)
            tables = per_step(_detect_flags(raw, raw)), per_step(actions), per_step({})
            return cls(rows, *tables, per_episode({}), board, vocabulary.reward_events)

        observed, lasts = partial(_state_features, data), data.starts + data.lengths - 1
        raw, first, last = observed(rows), observed(data.starts[sampled]), observed(lasts[sampled])
        states, actions = _detect_flags(raw, raw), _action_features(data, encoded)
        # A column that is constant within every episode says nothing about where they end.
        endings = _detect_flags({k: v for k, v in last.items() if (v != first[k]).any()}, raw)
        # An episode's last step has no next state, so it uses the change before it.
        earlier = np.maximum(np.minimum(rows, lasts[episodes] - 1), data.starts[episodes])
        before, after = observed(earlier), observed(np.minimum(earlier + 1, lasts[episodes]))
        varying = {name: v for name, v in states.items() if v.dtype != bool and np.ptp(v)}
        deltas = {name: after[name] - before[name] for name in varying}
        continuous, objects = data.action_space.continuous, named_positions(varying)
        if objects:
            position: Pair | None = objects.pop(next(iter(objects)))
        else:
            position = controlled_pair(varying, deltas, [encoded[:, i] for i in continuous])
        if position:
            distances, moves = _movement(raw, stack_pair(deltas, position), position, objects)
            states, actions = states | distances, actions | moves
        xy = position or discriminative_pair(varying, labels[episodes])
        plane = Plane(xy, bool(position), stack_pair(raw, xy), _state_features) if xy else None
        change = np.abs(encoded - data.encoded_actions(np.maximum(rows - 1, data.starts[episodes])))
        changes = {
            f"the change of {quote(column.name)} from step to step": change[:, i] * column.scale
            for i, column in continuous.items()
        }
        tables = per_step(states), per_step(actions), per_step(changes)
        return cls(rows, *tables, per_episode(endings), plane, {})


def _sample_rows(data: Trajectories, labels: np.ndarray) -> np.ndarray:
    """Samples equally many rows of each style, uniformly over its steps."""
    rng, styles, rows = np.random.default_rng(0), np.unique(labels), []
    width = data.observation_space.numbers + sum(data.action_space.output_sizes)
    count = min(MAX_ROWS, MAX_VALUES // (max(width, 100) * len(styles)) + 2)
    for style in styles:
        members = rng.permutation(np.flatnonzero(labels == style))[:MAX_EPISODES]
        stops = data.lengths[members].cumsum()
        steps = rng.choice(stops[-1], min(count, stops[-1]), replace=False)
        owners = np.searchsorted(stops, steps, "right")
        rows.append((data.starts + data.lengths)[members[owners]] - (stops[owners] - steps))
    return np.concatenate(rows)


def _state_features(data: Trajectories, rows: np.ndarray) -> dict[str, np.ndarray]:
    space, numbers, columns = data.observation_space, data.arrays.numbers.latest[rows], {}
    for part, block in zip(space.number_parts, space.split(numbers), strict=True):
        values = block.reshape(len(block), prod(part.shape), -1)
        for i, name in enumerate(map(quote, part.column_names())):
            for j, category in enumerate(part.categories):
                columns[f"{name} is {quote(category)}"] = values[:, i, j] > 0
            if not part.categories:
                columns[name] = values[:, i, 0] + np.float64(part.offsets[i] if part.offsets else 0)
    # The mean of an angle that wraps would point the wrong way.
    for angle in space.angles:
        name = quote(angle.name)
        forms = continuous_values(angle, columns.pop(name, numbers[:, angle.column]))
        names = [f"the sine of {name}", f"the cosine of {name}"] if forms[1:] else [name]
        columns |= zip(names, forms, strict=True)
    return columns


def _detect_flags(columns: Columns, sample: Columns) -> dict[str, np.ndarray]:
    """Converts a number to a flag if it is 0 or 1 throughout `sample`."""
    converted: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        is_flag = values.dtype != bool and np.isin(sample[name], (0, 1)).all()
        converted |= {f"{name} is 1": values > 0} if is_flag else {name: values}
    return converted


def _action_features(data: Trajectories, encoded: np.ndarray) -> dict[str, np.ndarray]:
    space = data.action_space
    columns = {quote(c.name): c.unscaled(encoded[:, i]) for i, c in space.continuous.items()}
    for i, column in space.discrete.items():
        if column.values == (0, 1) and len(space.columns) > 1:
            columns[f"presses {quote(column.name)}"] = encoded[:, i] == 1
            continue
        for j, value in enumerate(column.values):
            columns[f"chooses {quote(column.name)} = {quote(value)}"] = encoded[:, i] == j
    return columns


def _movement(
    states: Columns, velocities: np.ndarray, position: Pair, objects: Mapping[str, Pair]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Returns the player's distances to the objects, and flags that describe how it moves."""
    speeds = np.linalg.norm(velocities, axis=1)
    still = speeds <= STILL * speeds.mean()
    distances, moves = {}, {"stands still": still}
    for name, pair in list(objects.items())[:MAX_OBJECTS]:
        offsets = stack_pair(states, pair) - stack_pair(states, position)
        distances[f"the distance to {quote(name)}"] = np.linalg.norm(offsets, axis=1)
        moves[f"moves towards {quote(name)}"] = ~still & ((offsets * velocities).sum(1) > 0)
    return distances, moves
