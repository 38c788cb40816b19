"""A colour for each style, however many there are."""

from functools import cache

import numpy as np

# Matplotlib's ten, but for its grey, which stands for the other styles.
FIRST = ("1f77b4", "ff7f0e", "2ca02c", "d62728", "9467bd", "8c564b", "e377c2", "bcbd22", "17becf")
# Björn Ottosson's Oklab, in which distances are about as the eye sees them.
TO_CONES = ((0.4122, 0.5363, 0.0514), (0.2119, 0.6807, 0.1074), (0.0883, 0.2817, 0.6300))
TO_OKLAB = ((0.2105, 0.7936, -0.0041), (1.9780, -2.4286, 0.4506), (0.0259, 0.7828, -0.8087))


def colour_of(style: int) -> str:
    palette = _palette()
    return palette[style % len(palette)]


@cache
def _palette() -> list[str]:
    """Each further colour is the farthest from those before, of those that show on both pages."""
    grid = np.indices((11, 11, 11)).reshape(3, -1).T * 24
    lightness, *hue = _oklab(grid).T
    grid = grid[(lightness > 0.45) & (lightness < 0.84) & (np.hypot(*hue) > 0.06)]
    places, chosen = _oklab(grid), [list(bytes.fromhex(each)) for each in FIRST]
    distances = np.linalg.norm(places[:, None] - _oklab(np.array(chosen)), axis=2).min(1)
    while distances.max() > 0:
        at = distances.argmax()
        chosen.append(grid[at].tolist())
        distances = np.minimum(distances, np.linalg.norm(places - places[at], axis=1))
    return [f"#{bytes(each).hex()}" for each in chosen]


def _oklab(colours: np.ndarray) -> np.ndarray:
    return np.cbrt((colours / 255) ** 2.2 @ np.transpose(TO_CONES)) @ np.transpose(TO_OKLAB)
