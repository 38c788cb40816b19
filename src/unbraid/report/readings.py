"""Some steps of each style, as named columns in the user's own units."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from unbraid.clustering.sample import rows_within, spread_rows
from unbraid.data.trajectories import Trajectories

MOST_ROWS = 8000  # Of a style,
MOST_VALUES = 2 * 10**7  # and of all of them together.
MOST_EPISODES = 2000
MOST_COLUMNS = 200
MOST_LETTERS = 60
# Around the user's own words, which the page sets as code. No name may hold them.
OPEN, CLOSE = "\x02", "\x03"


def quoted(name: object) -> str:
    text = "".join(each if each.isprintable() else " " for each in str(name))
    return f"{OPEN}{shortened(text, MOST_LETTERS) or '(empty)'}{CLOSE}"


def unquoted(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


@dataclass(frozen=True, eq=False)
class Columns:
    """A flag is named by a clause or a verb, and an amount by a noun."""

    names: list[str]
    flags: np.ndarray
    values: np.ndarray  # [row, column]

    @classmethod
    def of(cls, columns: dict[str, np.ndarray], styles: np.ndarray) -> "Columns":
        """Of too many, those whose means differ most between the styles."""

        def difference(name: str) -> float:
            values, sizes = columns[name].astype(float), np.bincount(styles)
            means = np.bincount(styles, values)[sizes > 0] / sizes[sizes > 0]
            return float(means.std() / (values.std() or 1))

        kept = set(sorted(columns, key=difference)[-MOST_COLUMNS:])
        names = [name for name in columns if name in kept]
        flags = np.array([columns[name].dtype == bool for name in names], bool)
        values = np.column_stack([np.zeros((len(styles), 0)), *(columns[name] for name in names)])
        return cls(names, flags, values)


@dataclass(frozen=True, eq=False)
class Readings:
    rows: np.ndarray  # Of the log. Those of one style are in a random order.
    styles: np.ndarray  # Of each row.
    halves: np.ndarray  # 0 or 1, by episode: a finding must hold in both.
    situations: Columns  # There are none where all that is observed is images.
    deeds: Columns
    changes: Columns | None  # Of the continuous actions, from the step before.
    rewards: dict[float, str] = field(default_factory=dict)  # What they are paid for.
    landmarks: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, data: Trajectories, labels: np.ndarray, grid: bool) -> "Readings":
        """Every step of `data` has an action. `grid` says that it is of the built-in game."""
        width = data.observation_space.numbers + sum(data.action_space.output_sizes)
        most = min(MOST_ROWS, MOST_VALUES // (max(width, 100) * len(np.unique(labels))) + 2)
        picks = [_rows(data, np.flatnonzero(labels == style), most) for style in np.unique(labels)]
        rows, halves = map(np.concatenate, zip(*picks, strict=True))
        owners = np.searchsorted(data.starts, rows, "right") - 1
        styles, seen, done = (
            labels[owners],
            data.step_observations(rows),
            data.encoded_actions(rows),
        )
        if grid:
            from unbraid.envs import grid_terms
            from unbraid.envs.grid import STAR_CELLS

            deeds = grid_terms.deeds(seen, data.action_space.decode(done))
            named = (Columns.of(each, styles) for each in (grid_terms.situations(seen), deeds))
            return cls(
                rows, styles, halves, next(named), next(named), None, grid_terms.REWARDS, STAR_CELLS
            )
        before = data.encoded_actions(np.maximum(rows - 1, data.starts[owners]))
        changes = {
            f"the change of {quoted(each.name)} from step to step": np.abs(done - before)[:, at]
            * each.scale
            for at, each in data.action_space.ranges.items()
        }
        situations, actions = _situations(data, seen), _deeds(data, done)
        named = (Columns.of(each, styles) for each in (situations, actions))
        return cls(
            rows,
            styles,
            halves,
            next(named),
            next(named),
            Columns.of(changes, styles) if changes else None,
        )


def _rows(data: Trajectories, members: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly over steps, so that long episodes weigh as they do in the log."""
    rng = np.random.default_rng(0)
    members = rng.permutation(members)[:MOST_EPISODES]
    rows, counts = spread_rows(data, members, rows_within(data.lengths[members], 10**6, 2))
    halves = np.repeat(np.arange(len(members)) % 2, counts) if len(members) > 1 else rows % 2
    kept = rng.permutation(len(rows))[:most]
    return rows[kept], halves[kept]


def _situations(data: Trajectories, seen: np.ndarray) -> dict[str, np.ndarray]:
    space, columns = data.observation_space, {}
    for part, block in zip(space.number_parts, space.split(seen), strict=True):
        values = block.reshape(len(block), prod(part.shape), -1)
        for at, name in enumerate(map(quoted, part.column_names())):
            for place, category in enumerate(part.categories):
                columns[f"{name} is {quoted(category)}"] = values[:, at, place] > 0
            if not part.categories:
                own = values[:, at, 0] + np.float64(part.offsets[at] if part.offsets else 0)
                flag = ((own == 0) | (own == 1)).all()
                columns |= {f"{name} is 1": own > 0} if flag else {name: own}
    return columns


def _deeds(data: Trajectories, done: np.ndarray) -> dict[str, np.ndarray]:
    space = data.action_space
    columns = {quoted(each.name): each.unscaled(done[:, at]) for at, each in space.ranges.items()}
    for at, choice in space.choices.items():
        # Of a button, not pressing it says nothing more.
        first = int(choice.values == (0, 1) and len(space.columns) > 1)
        for place, value in list(enumerate(choice.values))[first:]:
            columns[f"chooses {quoted(choice.name)} {quoted(value)}"] = done[:, at] == place
    return columns
