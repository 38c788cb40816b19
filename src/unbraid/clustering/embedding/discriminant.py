"""The occupancy score: how near an episode lies to each style in the episode embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unbraid.clustering.embedding.embedder import COLUMNS, ActionEmbedder, Embedder
from unbraid.clustering.geometry import group_means, principal_components
from unbraid.data.stores.array_store import blocks_of
from unbraid.policy.layers import layer_tensors, restore_layers

COMPONENTS = {"actions": 6, "states": 24, "endings": 12}
DEGREES_OF_FREEDOM = 8  # With heavy tails, an episode that is far from every style favours none.


@dataclass(frozen=True, eq=False)
class Discriminant:
    """Fisher's linear discriminant. After `projection`, each style has about unit variance."""

    embedder: Embedder
    projection: np.ndarray  # [embedding column, direction]
    centres: np.ndarray  # [style, direction]

    @classmethod
    def fit(cls, embedder: Embedder, embeddings: np.ndarray, labels: np.ndarray) -> "Discriminant":
        """Every label from 0 up must occur."""
        from sklearn.covariance import ledoit_wolf  # Opening a run need not wait for it.

        centred, bases = embeddings - embeddings.mean(0), []
        for kind, count in COMPONENTS.items():
            block = centred[:, COLUMNS[kind]]
            components = principal_components(block, min(count, 1 + len(block) // 4))
            bases.append(np.zeros((embeddings.shape[1], components.shape[1] + 1)))
            bases[-1][COLUMNS[kind], 1:] = block.T @ (components / (components**2).sum(0))
        basis = np.hstack(bases)
        points = centred @ basis
        means = group_means(points, labels)[labels]
        within = points - means
        scales = within.std(0) + 0.01 * points.std(0) + 1e-6
        covariance = ledoit_wolf(np.vstack([within, -within]) / scales, assume_centered=True)[0]
        variances, axes = np.linalg.eigh(covariance)
        whitening = axes / np.sqrt(variances + 0.05) / scales[:, None]
        between = means + 0.01 * within  # The report's map needs two axes, even for two styles.
        directions = np.linalg.svd(between @ whitening, full_matrices=False)[2]
        projection = (basis @ whitening @ directions[: max(labels.max(), 2)].T).astype(np.float32)
        return cls(embedder, projection, group_means(embeddings @ projection, labels))

    def project(self, embeddings: np.ndarray) -> np.ndarray:
        return np.vstack([embeddings[rows] @ self.projection for rows in blocks_of(embeddings)])

    def occupancy_score(self, points: np.ndarray) -> np.ndarray:
        """Returns `c` of the E-step as [point, style]. `5 · c` is a Student's t log-density."""
        squares = np.stack([((points - centre) ** 2).sum(1) for centre in self.centres], 1)
        return -(DEGREES_OF_FREEDOM + points.shape[1]) / 10 * np.log(DEGREES_OF_FREEDOM + squares)

    def tensors(self) -> dict[str, np.ndarray]:
        layers, gains, history = self.embedder.actions
        tensors = {"frequencies": self.embedder.frequencies, "gains": gains}
        tensors |= {"history": np.ones(1, np.float32)} if history else {}
        tensors |= {"projection": self.projection, "centres": self.centres}
        return tensors | layer_tensors(layers)

    @classmethod
    def restore(cls, tensors: Mapping[str, np.ndarray]) -> "Discriminant":
        actions = ActionEmbedder(restore_layers(tensors), tensors["gains"], "history" in tensors)
        embedder = Embedder(tensors["frequencies"], actions)
        return cls(embedder, tensors["projection"], tensors["centres"])
