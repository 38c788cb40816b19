"""What stages I and II know about each recorded state, computed once for stage III."""

from typing import Any, NamedTuple, Self

import numpy as np

from unbraid.policy.support import Support

ACTOR_STAGE = "training the actor"
MAX_CANDIDATES = 4  # This keeps memory and time from growing with the number of styles.
BLOCK_ROWS = 4096
NO_GAIN = (
    "The log gives no evidence that this actor beats the best style's own policy, which "
    "--learner advantage trains in less time."
)


def credible_in(support: Support, states: np.ndarray) -> np.ndarray:
    blocks = np.array_split(states, 1 + len(states) // BLOCK_ROWS)
    return np.concatenate([support.credible(block) for block in blocks])


class Candidates(NamedTuple):
    """Each state with its candidates, which are its credible styles, best value first."""

    states: np.ndarray
    credible: np.ndarray  # [state, candidate]
    styles: np.ndarray
    values: np.ndarray
    means: np.ndarray  # [state, candidate, column]
    stds: np.ndarray

    @classmethod
    def of(
        cls, support: Support, states: np.ndarray, values: np.ndarray, most: int = MAX_CANDIDATES
    ) -> Self:
        credible, blocks = credible_in(support, states), []
        count = min(credible.sum(1).max(), most)
        for start in range(0, len(states), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            order = np.argsort(-np.where(credible[rows], values[rows], -np.inf), axis=1)[:, :count]
            top = np.arange(len(order))[:, None], order
            means, stds = (array[top] for array in support.gaussians(states[rows]))
            blocks.append((credible[rows][top], order, values[rows][top], means, stds))
        return cls(states, *map(np.concatenate, zip(*blocks, strict=True)))

    def take(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in self))
