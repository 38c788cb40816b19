"""Which two observations to draw against each other: the player's position, if the log has one."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from unbraid.data.roles import key_of

Pair = tuple[str, str]
Named = Mapping[str, np.ndarray]

POSITION = {"pos", "position", "loc", "location", "coord", "coords"}
FILLERS = POSITION | {"obs", "observation", "observations", "state", "world", "global"}
PLAYER = re.compile(r"|(.+_)?(its|player|agent|self|own|my|hero|ego|actual|eef|ee|hand|tcp)")
NO_PLACE = re.compile(
    r"[vd]|vel\w*|speed|acc\w*|dir\w*|rot\w*|ang\w*|quat\w*|force|torque|gyro|delta|rel\w*|to"
    r"|offset|look|aim|forward|facing|normal|scale|size|joints?|input|stick|move\w*"
)
MAX_ACTIONS = 4  # Three axes and a gripper. More are likely to be joints.
MIN_STEERING = 0.7  # The correlation of an action with the coordinate that it moves.
MAX_STRIDE = 0.5  # Of a position in one step, in its standard deviations.
MAX_CORRELATION = 0.9  # Beyond it, two columns are one quantity measured twice.


def named_positions(amounts: Named) -> dict[str, Pair]:
    """By whose they are, with the player's first: `coin_x` and `coin_y` are the coin's."""
    axes: dict[str, dict[str, str]] = {}
    for name in amounts:
        words = re.sub(r"(pos|position|loc)([xyz])$", r"\1_\2", key_of(name)).split("_")
        if POSITION.intersection(words) and words[-1] in ("0", "1", "2"):
            words[-1] = "xyz"[int(words[-1])]
        letters = [word for word in words if word in ("x", "y", "z")]
        others = [word for word in words if word not in (*letters, *FILLERS)]
        if len(letters) == 1 and not any(map(NO_PLACE.fullmatch, others)):
            axes.setdefault("_".join(others), {}).setdefault(letters[0], name)
    owners = [owner for owner, own in axes.items() if "x" in own and len(own) > 1]
    owners.sort(key=lambda owner: not PLAYER.fullmatch(owner))
    if not owners:
        return {}
    # Engines differ in whether y or z is the height, which varies less.
    first = axes[owners[0]]
    second = max(sorted(first.keys() - {"x"}), key=lambda letter: amounts[first[letter]].std())
    return {each: (axes[each]["x"], axes[each][second]) for each in owners if second in axes[each]}


def steered_position(amounts: Named, strides: Named, actions: Sequence[np.ndarray]) -> Pair | None:
    """Neighbouring columns that the first two continuous actions move, or are targets for."""

    def steering(pair: Pair) -> float:
        if any(strides[name].std() > MAX_STRIDE * amounts[name].std() for name in pair):
            return 0
        return min(
            max(_correlation(action, amounts[name]), _correlation(action, strides[name]))
            for name, action in zip(pair, actions, strict=False)
        )

    if not 2 <= len(actions) <= MAX_ACTIONS:
        return None
    best = max(pairwise(amounts), key=steering, default=None)
    return best if best and steering(best) >= MIN_STEERING else None


def telling_pair(amounts: Named, styles: np.ndarray) -> Pair | None:
    """The two columns that differ most between the styles, unless one repeats the other."""
    members = [styles == style for style in np.unique(styles)]

    def difference(name: str) -> float:
        deciles = [np.quantile(amounts[name][own], [0.1, 0.5, 0.9]) for own in members]
        return float(np.var(deciles, 0).sum() / amounts[name].var())

    if len(amounts) < 2:
        return None
    first, *others = sorted(amounts, key=difference, reverse=True)
    distinct = (n for n in others if not repeats(amounts[first], amounts[n]))
    across, up = sorted([first, next(distinct, others[0])], key=list(amounts).index)
    return across, up


def repeats(one: np.ndarray, other: np.ndarray) -> bool:
    return _correlation(one, other) >= MAX_CORRELATION


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return abs(float(np.corrcoef(one, other)[0, 1])) if one.std() and other.std() else 0
