"""How an episode acts: a few numbers that, read from its earlier steps, predict its later ones.

A network gives, for each state, the pooled policy's action and a few directions in which a player
may depart from it. An episode's scores are its residuals along those directions. Training makes
the scores of earlier steps predict the residuals of later ones, so it finds what persists.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from unbraid.clustering.embedding.activity import Steps
from unbraid.policy.layers import Layers, apply_layers

SCORES = 6


class ActionScores(NamedTuple):
    layers: Layers  # The first takes away what a linear policy explains.
    gains: np.ndarray  # How much of a departure along each direction persists.
    history: bool  # Whether it reads the earlier steps of one.

    def of(self, steps: Steps, means: Any) -> np.ndarray:
        """[episode, score], in units of the actions. `means` averages rows into episodes."""
        inputs = steps.inputs(self.history)
        targets = apply_layers(self.layers[:1], np.hstack([inputs, steps.actions]))
        residuals, directions = departures(self.layers[1:], inputs, targets, np)
        pulls = means @ (residuals[:, None] @ directions)[:, 0]
        # A ridge regression, so that visiting more telling states does not look like more style.
        grams = (means @ (directions.mT @ directions).reshape(-1, SCORES**2)).reshape(
            -1, SCORES, SCORES
        )
        return 2 * self.gains * np.linalg.solve(grams + np.eye(SCORES), pulls[..., None])[..., 0]


def departures(layers: Layers, inputs: Any, targets: Any, xp: ModuleType) -> tuple[Any, Any]:
    """Residuals, and directions as [row, action column, score]."""
    outputs, width = apply_layers(layers, inputs, xp), targets.shape[1]
    return targets - outputs[:, :width], outputs[:, width:].reshape(-1, width, SCORES)
