"""How odd an episode is for a style, on a scale where 1 is odder than its own episodes get."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unbraid.policy.layers import Layers, layer_tensors, layers_in

PREFIX = "novelty/"


@dataclass(frozen=True, eq=False)
class Norm:
    """What a style's episodes are like, by a clone and a centre that had not seen them."""

    clone: Layers
    centre: np.ndarray  # Of their embeddings.
    usual: np.ndarray  # The median of each sign of `signs.signs_of`,
    reach: np.ndarray  # and how far above it an episode of the style may lie.
    length: np.ndarray  # The median.

    def oddness(self, signs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return (excess(signs, self.usual, lengths / self.length) / self.reach).max(1)


# None for a style with too few episodes to say what is usual.
Norms = tuple[Norm | None, ...]
ARRAYS = ("centre", "usual", "reach", "length")


def excess(signs: np.ndarray, usual: np.ndarray, relative_lengths: np.ndarray) -> np.ndarray:
    """A short episode's signs are noisier, so they count for less."""
    return (signs - usual) * np.sqrt(np.minimum(relative_lengths, 1))[:, None]


def norm_tensors(norms: Norms) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for style, norm in enumerate(norms):
        if norm:
            tensors |= layer_tensors(norm.clone, f"{PREFIX}{style}/")
            tensors |= {f"{PREFIX}{style}/{name}": getattr(norm, name) for name in ARRAYS}
    return tensors


def norms_in(tensors: Mapping[str, np.ndarray], styles: int) -> Norms:
    return tuple(
        Norm(layers_in(tensors, own), *(tensors[own + name] for name in ARRAYS))
        if f"{own}centre" in tensors
        else None
        for own in (f"{PREFIX}{style}/" for style in range(styles))
    )
