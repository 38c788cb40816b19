"""How odd an episode is for a style, on a scale where 1 is odder than its own episodes get."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unbraid.policy.layers import Layers, layer_tensors, restore_layers

PREFIX = "novelty/"


@dataclass(frozen=True, eq=False)
class NoveltyModel:
    """What a style's episodes are like, by a clone and a centre that had not seen them."""

    clone: Layers
    centre: np.ndarray  # Of their embeddings.
    usual: np.ndarray  # The median of each sign of `signs.signs_of`,
    reach: np.ndarray  # and how far above it an episode of the style may lie.
    length: np.ndarray  # The median.

    def anomaly_score(self, signs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return (excess(signs, self.usual, lengths / self.length) / self.reach).max(1)


# None for a style with too few episodes to say what is usual.
NoveltyModels = tuple[NoveltyModel | None, ...]
ARRAYS = ("centre", "usual", "reach", "length")


def excess(signs: np.ndarray, usual: np.ndarray, relative_lengths: np.ndarray) -> np.ndarray:
    """A short episode's signs are noisier, so they count for less."""
    return (signs - usual) * np.sqrt(np.minimum(relative_lengths, 1))[:, None]


def novelty_tensors(novelty_models: NoveltyModels) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for style, norm in enumerate(novelty_models):
        if norm:
            tensors |= layer_tensors(norm.clone, f"{PREFIX}{style}/")
            tensors |= {f"{PREFIX}{style}/{name}": getattr(norm, name) for name in ARRAYS}
    return tensors


def restore_novelty_models(tensors: Mapping[str, np.ndarray], styles: int) -> NoveltyModels:
    return tuple(
        NoveltyModel(restore_layers(tensors, own), *(tensors[own + name] for name in ARRAYS))
        if f"{own}centre" in tensors
        else None
        for own in (f"{PREFIX}{style}/" for style in range(styles))
    )
