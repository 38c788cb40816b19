"""How near an episode is to each style, in the directions of the views that tell styles apart."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unbraid.clustering.embedding.action_scores import ActionScores
from unbraid.clustering.embedding.embedder import COLUMNS, Embedder
from unbraid.clustering.geometry import means_of, principal_components
from unbraid.data.stores.array_store import blocks_of
from unbraid.policy.layers import layer_tensors, restore_layers

COMPONENTS = {"actions": 6, "states": 24, "endings": 12}
DEGREES = 8  # Of freedom, in a Student's t: an episode far from every style favours none.


@dataclass(frozen=True, eq=False)
class Discriminant:
    """Fisher's. After `projection`, a style's members have unit variance about its centre."""

    views: Embedder
    projection: np.ndarray  # [column of the views, direction]
    centres: np.ndarray  # [style, direction]

    @classmethod
    def fit(cls, views: Embedder, features: np.ndarray, labels: np.ndarray) -> "Discriminant":
        """Every label is used."""
        from sklearn.covariance import ledoit_wolf  # Opening a run need not wait for it.

        centred, bases = features - features.mean(0), []
        for kind, most in COMPONENTS.items():
            own = centred[:, COLUMNS[kind]]
            components = principal_components(own, min(most, 1 + len(own) // 4))
            bases.append(np.zeros((features.shape[1], components.shape[1] + 1)))
            bases[-1][COLUMNS[kind], 1:] = own.T @ (components / (components**2).sum(0))
        basis, ones = np.hstack(bases), np.ones(len(labels))
        points = centred @ basis
        within = points - means_of(points, labels, ones)[labels]
        scales = within.std(0) + 0.01 * points.std(0) + 1e-6
        covariance = ledoit_wolf(np.vstack([within, -within]) / scales, assume_centered=True)[0]
        variances, axes = np.linalg.eigh(covariance)
        whitening = axes / np.sqrt(variances + 0.05) / scales[:, None]
        between = means_of(points, labels, ones)[labels] + 0.01 * within  # A map needs two axes.
        directions = np.linalg.svd(between @ whitening, full_matrices=False)[2]
        projection = (basis @ whitening @ directions[: max(labels.max(), 2)].T).astype(np.float32)
        return cls(views, projection, means_of(features @ projection, labels, ones))

    def points(self, features: np.ndarray) -> np.ndarray:
        return np.vstack([features[at] @ self.projection for at in blocks_of(features)])

    def occupancy_score(self, points: np.ndarray) -> np.ndarray:
        """[point, style]. Five times this is about the log-likelihood."""
        squares = np.stack([((points - centre) ** 2).sum(1) for centre in self.centres], 1)
        return -(DEGREES + points.shape[1]) / 10 * np.log(DEGREES + squares)

    def tensors(self) -> dict[str, np.ndarray]:
        layers, gains, history = self.views.scores
        views = {"frequencies": self.views.frequencies, "gains": gains}
        views |= {"history": np.ones(1, np.float32)} if history else {}
        own = {"projection": self.projection, "centres": self.centres}
        return views | own | layer_tensors(layers)

    @classmethod
    def restore(cls, tensors: Mapping[str, np.ndarray]) -> "Discriminant":
        scores = ActionScores(restore_layers(tensors), tensors["gains"], "history" in tensors)
        return cls(
            Embedder(tensors["frequencies"], scores), tensors["projection"], tensors["centres"]
        )
