"""Parts of the plane that a sentence can name."""

import numpy as np

from unbraid.report.step_features import Plane
from unbraid.report.tables import rounded

PLACES = (
    ("at the bottom left", "at the bottom, in the middle", "at the bottom right"),
    ("at the left, halfway up", "in the centre", "at the right, halfway up"),
    ("at the top left", "at the top, in the middle", "at the top right"),
)


def regions_of(plane: Plane) -> dict[str, np.ndarray]:
    """For each, which of the sample's rows lie in it. The plane is cut in thirds each way."""
    across, up = (_thirds(*each) for each in zip(plane.names, plane.points.T, strict=True))
    regions = {}
    for row, (y, at_y) in enumerate(up):
        for column, (x, at_x) in enumerate(across):
            where = f"where {x} and {y}"
            regions[f"{PLACES[row][column]}, {where}" if plane.is_position else where] = at_x & at_y
    if plane.is_position:
        sides = {"on the left": across[0], "on the right": across[2]}
        sides |= {"at the bottom": up[0], "at the top": up[2]}
        regions |= {f"{side}, where {clause}": rows for side, (clause, rows) in sides.items()}
        regions["in the corners"] = ~across[1][1] & ~up[1][1]
    return regions


def _thirds(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    low, high = np.quantile(values, [0.005, 0.995])
    first, second = (rounded(low + (high - low) * at / 3, (high - low) / 3) for at in (1, 2))
    return [
        (f"{name} is below {first:.10g}", values < first),
        (f"{name} is from {first:.10g} to {second:.10g}", (values >= first) & (values <= second)),
        (f"{name} is above {second:.10g}", values > second),
    ]
