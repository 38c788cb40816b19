"""Chooses the two state features that are the axes of plots, preferably a position."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from unbraid.data.roles import key_of
from unbraid.data.trajectories import Trajectories
from unbraid.report.formatting import round_to

Pair = tuple[str, str]
Columns = Mapping[str, np.ndarray]

POSITION = {"pos", "position", "loc", "location", "coord", "coords"}
FILLERS = POSITION | {"obs", "observation", "observations", "state", "world", "global"}
PLAYER = re.compile(r"|(.+_)?(its|player|agent|self|own|my|hero|ego|actual|eef|ee|hand|tcp)")
NOT_POSITION = re.compile(
    r"[vd]|vel\w*|speed|acc\w*|dir\w*|rot\w*|ang\w*|quat\w*|force|torque|gyro|delta|rel\w*|to"
    r"|offset|look|aim|forward|facing|normal|scale|size|joints?|input|stick|move\w*"
)
MAX_ACTIONS = 4  # Three axes and a gripper. More actions probably control joints.
MIN_CONTROL = 0.7  # The correlation of an action with the coordinate that it controls.
MAX_DELTA = 0.5  # A position's change in one step, in standard deviations.
MAX_CORRELATION = 0.9  # Above this, two columns measure the same quantity.
MAX_BOARD_WIDTH = 32
BLOCK_ROWS = 2000
REGIONS = (
    ("at the bottom left", "at the bottom, in the middle", "at the bottom right"),
    ("at the left, halfway up", "in the centre", "at the right, halfway up"),
    ("at the top left", "at the top, in the middle", "at the top right"),
)


@dataclass(frozen=True, eq=False)
class Plane:
    names: Pair
    is_position: bool
    points: np.ndarray  # [sampled row, axis]
    observe: Callable[[Trajectories, np.ndarray], Columns]  # Computes the state features of rows.
    landmarks: tuple[tuple[int, int], ...] = ()

    @cached_property
    def is_board(self) -> bool:
        integral = (self.points == self.points.round()).all()
        return bool(integral and np.ptp(self.points, 0).max() < MAX_BOARD_WIDTH)

    def project(self, data: Trajectories, rows: np.ndarray) -> np.ndarray:
        """Returns [row, axis]. Unlike the sample, `data` may have steps without actions."""
        blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
        return np.vstack([stack_pair(self.observe(data, block), self.names) for block in blocks])

    def regions(self) -> dict[str, np.ndarray]:
        """Returns a mask of `points` for each named region. The first nine form a 3 × 3 grid."""
        xs, ys = map(_thirds, self.names, self.points.T)
        regions = {}
        for places, (y, in_y) in zip(REGIONS, ys, strict=True):
            for place, (x, in_x) in zip(places, xs, strict=True):
                prefix = f"{place}, " if self.is_position else ""
                regions[f"{prefix}where {x} and {y}"] = in_x & in_y
        if self.is_position:
            sides = {"on the left": xs[0], "on the right": xs[2]}
            sides |= {"at the bottom": ys[0], "at the top": ys[2]}
            regions |= {f"{side}, where {clause}": mask for side, (clause, mask) in sides.items()}
            regions["in the corners"] = ~xs[1][1] & ~ys[1][1]
        return regions


def _thirds(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    low, high = np.quantile(values, [0.005, 0.995])
    first, second = (round_to(low + (high - low) * i / 3, (high - low) / 3) for i in (1, 2))
    return [
        (f"{name} is below {first:.10g}", values < first),
        (f"{name} is from {first:.10g} to {second:.10g}", (values >= first) & (values <= second)),
        (f"{name} is above {second:.10g}", values > second),
    ]


def stack_pair(columns: Columns, pair: Pair) -> np.ndarray:
    return np.column_stack([columns[name] for name in pair])


def named_positions(columns: Columns) -> dict[str, Pair]:
    """Finds pairs such as `coin_x` and `coin_y`, keyed by object. The player's comes first."""
    axes: dict[str, dict[str, str]] = {}
    for name in columns:
        words = re.sub(r"(pos|position|loc)([xyz])$", r"\1_\2", key_of(name)).split("_")
        if POSITION.intersection(words) and words[-1] in ("0", "1", "2"):
            words[-1] = "xyz"[int(words[-1])]
        letters = [word for word in words if word in ("x", "y", "z")]
        others = [word for word in words if word not in (*letters, *FILLERS)]
        if len(letters) == 1 and not any(map(NOT_POSITION.fullmatch, others)):
            axes.setdefault("_".join(others), {}).setdefault(letters[0], name)
    objects = [key for key in axes if "x" in axes[key] and len(axes[key]) > 1]
    objects.sort(key=lambda key: not PLAYER.fullmatch(key))
    if not objects:
        return {}
    # Engines differ in whether y or z is the height. The height is the one that varies less.
    first = axes[objects[0]]
    second = max(sorted(first.keys() - {"x"}), key=lambda letter: columns[first[letter]].std())
    return {key: (axes[key]["x"], axes[key][second]) for key in objects if second in axes[key]}


def controlled_pair(columns: Columns, deltas: Columns, actions: list[np.ndarray]) -> Pair | None:
    """Finds two adjacent columns whose values or changes follow the first two actions."""

    def control(pair: Pair) -> float:
        if any(deltas[name].std() > MAX_DELTA * columns[name].std() for name in pair):
            return 0
        return min(
            max(_correlation(action, columns[name]), _correlation(action, deltas[name]))
            for name, action in zip(pair, actions, strict=False)
        )

    if not 2 <= len(actions) <= MAX_ACTIONS:
        return None
    best = max(pairwise(columns), key=control, default=None)
    return best if best and control(best) >= MIN_CONTROL else None


def discriminative_pair(columns: Columns, styles: np.ndarray) -> Pair | None:
    """Finds the two columns that differ most between the styles, avoiding a correlated pair."""
    masks = [styles == style for style in np.unique(styles)]

    def difference(name: str) -> float:
        deciles = [np.quantile(columns[name][mask], [0.1, 0.5, 0.9]) for mask in masks]
        return float(np.var(deciles, 0).sum() / columns[name].var())

    if len(columns) < 2:
        return None
    first, *others = sorted(columns, key=difference, reverse=True)
    distinct = (name for name in others if not is_redundant(columns[first], columns[name]))
    x, y = sorted([first, next(distinct, others[0])], key=list(columns).index)
    return x, y


def is_redundant(one: np.ndarray, other: np.ndarray) -> bool:
    return _correlation(one, other) >= MAX_CORRELATION


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return abs(float(np.corrcoef(one, other)[0, 1])) if one.std() and other.std() else 0
