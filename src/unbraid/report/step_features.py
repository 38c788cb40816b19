"""A sample of each style's steps, as named columns in the user's own units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np

from unbraid.data.angles import continuous_values
from unbraid.data.trajectories import Trajectories
from unbraid.report import positions
from unbraid.report.positions import Named, Pair
from unbraid.report.quoting import quoted

MAX_ROWS = 12_000  # Of a style,
MAX_VALUES = 10**7  # and of all of them together.
MAX_EPISODES = 1000  # Of a style.
MAX_COLUMNS = 200
MAX_OBJECTS = 8  # Whose distance from the player is measured.
MAX_CELLS = 32  # Across a board.
BLOCK_ROWS = 2000
STILL = 0.05  # Of the mean distance covered in a step.


@dataclass(frozen=True, eq=False)
class Columns:
    """A flag is named by a clause or a verb, and a continuous value by a noun."""

    names: list[str]
    flags: np.ndarray
    values: np.ndarray  # [row, column]
    episodes: np.ndarray  # Of each row.
    styles: np.ndarray
    weights: np.ndarray  # How many rows of the log each stands for. Small styles are oversampled.

    @classmethod
    def of(
        cls, columns: Named, episodes: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> "Columns":
        """Of too many, those whose means differ most between the styles."""
        styles = labels[episodes]

        def difference(name: str) -> float:
            values, sizes = columns[name].astype(float), np.bincount(styles)
            means = np.bincount(styles, values)[sizes > 0] / sizes[sizes > 0]
            return float(means.std() / (values.std() or 1))

        kept = set(sorted(columns, key=difference)[-MAX_COLUMNS:])
        names = [name for name in columns if name in kept]
        flags = np.array([columns[name].dtype == bool for name in names], bool)
        values = np.column_stack([np.zeros((len(styles), 0)), *(columns[name] for name in names)])
        return cls(names, flags, values, episodes, styles, weights)

    def only(self, rows: np.ndarray, column: int) -> "Columns":
        return Columns(
            [self.names[column]],
            self.flags[[column]],
            self.values[rows, column][:, None],
            *(each[rows] for each in (self.episodes, self.styles, self.weights)),
        )

    def with_flags(self, flags: Named) -> "Columns":
        """Other columns of the same rows."""
        values = np.column_stack(list(flags.values())).astype(float)
        return replace(self, names=list(flags), flags=np.ones(len(flags), bool), values=values)

    def means(self, rows: np.ndarray) -> np.ndarray:
        weights = self.weights * rows
        return weights @ self.values / weights.sum()


@dataclass(frozen=True, eq=False)
class Plane:
    """The two observations that pictures of states are drawn in."""

    names: Pair
    is_position: bool
    points: np.ndarray  # [row of the sample, axis]
    grid: bool
    landmarks: tuple[tuple[int, int], ...]

    @cached_property
    def in_cells(self) -> bool:
        """Whether it is a board."""
        whole = (self.points == self.points.round()).all()
        return bool(whole and np.ptp(self.points, 0).max() < MAX_CELLS)

    def at(self, data: Trajectories, rows: np.ndarray) -> np.ndarray:
        """[row, axis]. Unlike the sample's log, `data` may have steps without actions."""
        blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
        return np.vstack([_points(_observed(data, self.grid, at), self.names) for at in blocks])


@dataclass(frozen=True, eq=False)
class Readings:
    rows: np.ndarray  # Of the log. Those of one style are in a random order.
    situations: Columns  # There are none where all that is observed is images.
    deeds: Columns
    changes: Columns  # Of the continuous actions, from the step before.
    endings: Columns  # The observations at the episodes' last steps.
    plane: Plane | None
    rewards: Mapping[float, str]  # What they are paid for.

    @property
    def styles(self) -> np.ndarray:
        return self.deeds.styles

    @classmethod
    def of(cls, data: Trajectories, labels: np.ndarray, grid: bool) -> "Readings":
        """Every step of `data` has an action. `grid` says that it is of the built-in game."""
        rows = _sample(data, labels)
        episodes = data.episode_of(rows)
        steps = partial(_columns, episodes, labels, data.lengths)
        observed, done = partial(_observed, data, grid), data.encoded_actions(rows)
        seen, sampled = observed(rows), np.unique(episodes)
        lasts = data.starts + data.lengths - 1
        first, last = observed(data.starts[sampled]), observed(lasts[sampled])
        # What no episode changes is a setting, and no place to end.
        moved = {name: v for name, v in last.items() if not grid and (v != first[name]).any()}
        endings = _columns(sampled, labels, np.ones(data.episodes), _with_flags(moved, seen))
        situations = _with_flags(seen, seen)
        if grid:
            from unbraid.envs import grid_terms
            from unbraid.envs.grid import STAR_CELLS

            deeds = grid_terms.deeds(
                data.arrays.numbers.latest[rows], data.action_space.decode(done)
            )
            cell = ("its x", "its y")
            board = Plane(cell, True, _points(seen, cell), grid, STAR_CELLS)
            return cls(
                rows, steps(situations), steps(deeds), steps({}), endings, board, grid_terms.REWARDS
            )

        # An episode's last step borrows the stride before it.
        earlier = np.maximum(np.minimum(rows, lasts[episodes] - 1), data.starts[episodes])
        before, after = observed(earlier), observed(np.minimum(earlier + 1, lasts[episodes]))
        amounts = {name: v for name, v in situations.items() if v.dtype != bool and np.ptp(v)}
        strides = {name: after[name] - before[name] for name in amounts}
        ranges, objects = data.action_space.continuous, positions.named_positions(amounts)
        position = (
            objects.pop(next(iter(objects)))
            if objects
            else positions.steered_position(amounts, strides, [done[:, at] for at in ranges])
        )
        deeds = _deeds(data, done)
        if position:
            distances, moves = _movement(seen, _points(strides, position), position, objects)
            situations, deeds = situations | distances, deeds | moves
        pair = position or positions.telling_pair(amounts, labels[episodes])
        plane = Plane(pair, bool(position), _points(seen, pair), grid, ()) if pair else None
        change = np.abs(done - data.encoded_actions(np.maximum(rows - 1, data.starts[episodes])))
        changes = {
            f"the change of {quoted(each.name)} from step to step": change[:, at] * each.scale
            for at, each in ranges.items()
        }
        return cls(rows, steps(situations), steps(deeds), steps(changes), endings, plane, {})


def _sample(data: Trajectories, labels: np.ndarray) -> np.ndarray:
    """As many rows of each style, evenly over steps, so that long episodes weigh as in the log."""
    rng, styles, found = np.random.default_rng(0), np.unique(labels), []
    width = data.observation_space.numbers + sum(data.action_space.output_sizes)
    most = min(MAX_ROWS, MAX_VALUES // (max(width, 100) * len(styles)) + 2)
    for style in styles:
        members = rng.permutation(np.flatnonzero(labels == style))[:MAX_EPISODES]
        stops = data.lengths[members].cumsum()
        steps = rng.choice(stops[-1], min(most, stops[-1]), replace=False)
        places = np.searchsorted(stops, steps, "right")
        found.append((data.starts + data.lengths)[members[places]] - (stops[places] - steps))
    return np.concatenate(found)


def _columns(episodes: np.ndarray, labels: np.ndarray, sizes: np.ndarray, named: Named) -> Columns:
    """Each style's rows together weigh as much as the `sizes` of all its episodes."""
    styles = labels[episodes]
    weights = np.bincount(labels, sizes)[styles] / np.bincount(styles)[styles]
    return Columns.of(named, episodes, labels, weights)


def _points(columns: Named, pair: Pair) -> np.ndarray:
    return np.column_stack([columns[name] for name in pair])


def _observed(data: Trajectories, grid: bool, rows: np.ndarray) -> dict[str, np.ndarray]:
    space, seen, columns = data.observation_space, data.arrays.numbers.latest[rows], {}
    if grid:
        from unbraid.envs import grid_terms

        return grid_terms.situations(seen)
    for part, block in zip(space.number_parts, space.split(seen), strict=True):
        values = block.reshape(len(block), prod(part.shape), -1)
        for at, name in enumerate(map(quoted, part.column_names())):
            for place, category in enumerate(part.categories):
                columns[f"{name} is {quoted(category)}"] = values[:, at, place] > 0
            if not part.categories:
                offset = part.offsets[at] if part.offsets else 0
                columns[name] = values[:, at, 0] + np.float64(offset)
    # The mean of an angle that wraps would point the wrong way.
    for angle in space.angles:
        name = quoted(angle.name)
        forms = continuous_values(angle, columns.pop(name, seen[:, angle.column]))
        names = [f"the sine of {name}", f"the cosine of {name}"] if forms[1:] else [name]
        columns |= zip(names, forms, strict=True)
    return columns


def _with_flags(columns: Named, sample: Named) -> dict[str, np.ndarray]:
    """A number that is 0 or 1 throughout the `sample` becomes a flag."""
    found: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        flag = values.dtype != bool and ((sample[name] == 0) | (sample[name] == 1)).all()
        found |= {f"{name} is 1": values > 0} if flag else {name: values}
    return found


def _deeds(data: Trajectories, done: np.ndarray) -> dict[str, np.ndarray]:
    space = data.action_space
    columns = {
        quoted(each.name): each.unscaled(done[:, at]) for at, each in space.continuous.items()
    }
    for at, choice in space.discrete.items():
        if choice.values == (0, 1) and len(space.columns) > 1:
            columns[f"presses {quoted(choice.name)}"] = done[:, at] == 1
            continue
        for place, value in enumerate(choice.values):
            columns[f"chooses {quoted(choice.name)} = {quoted(value)}"] = done[:, at] == place
    return columns


def _movement(
    seen: Named, strides: np.ndarray, position: Pair, objects: Mapping[str, Pair]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The player's distances from the other objects, and how it moves."""
    speeds = np.linalg.norm(strides, axis=1)
    still = speeds <= STILL * speeds.mean()
    distances, moves = {}, {"stands still": still}
    for name, pair in list(objects.items())[:MAX_OBJECTS]:
        offsets = _points(seen, pair) - _points(seen, position)
        distances[f"the distance to {quoted(name)}"] = np.linalg.norm(offsets, axis=1)
        moves[f"moves towards {quoted(name)}"] = ~still & ((offsets * strides).sum(1) > 0)
    return distances, moves
