"""The stored novelty models. A style's own episodes seldom get an anomaly score above 1."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unbraid.policy.layers import Layers, layer_tensors, restore_layers

TENSORS = ("centre", "usual", "reach", "length")  # The stored names of the fields after `clone`.


class NoveltyModel(NamedTuple):
    clone: Layers
    centre: np.ndarray  # The mean embedding of the clone's training episodes.
    medians: np.ndarray  # The median of each anomaly feature in held-out episodes.
    limits: np.ndarray  # How far each feature may exceed its median.
    median_length: np.ndarray

    def anomaly_score(self, features: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        excesses = discount_short(features - self.medians, lengths / self.median_length)
        return (excesses / self.limits).max(1)


NoveltyModels = tuple[NoveltyModel | None, ...]  # A style with too few episodes has None.


def discount_short(excesses: np.ndarray, relative_lengths: np.ndarray) -> np.ndarray:
    """Shrinks the features of short episodes, because they are noisier."""
    return excesses * np.sqrt(np.minimum(relative_lengths, 1))[:, None]


def novelty_tensors(models: NoveltyModels) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for style, model in enumerate(models):
        if model:
            prefix = f"novelty/{style}/"
            tensors |= layer_tensors(model.clone, prefix)
            tensors |= {prefix + name: x for name, x in zip(TENSORS, model[1:], strict=True)}
    return tensors


def restore_novelty_models(tensors: Mapping[str, np.ndarray], styles: int) -> NoveltyModels:
    return tuple(
        NoveltyModel(restore_layers(tensors, prefix), *(tensors[prefix + x] for x in TENSORS))
        if f"{prefix}centre" in tensors
        else None
        for prefix in (f"novelty/{style}/" for style in range(styles))
    )
