"""How near each step lies to the steps of other episodes, in all the styles and in each."""

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics.pairwise import euclidean_distances

MAX_NEIGHBOURS = 2**13
BLOCK_ROWS = 512
SHARPNESSES = 2.0 ** np.arange(7)


def nearest_distances(points: np.ndarray, episodes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Returns each point's distance to the nearest of the points `among`, in another episode.

    If those are all in one episode, that episode counts too.
    """
    nearest = []
    for start in range(0, len(points), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        table = euclidean_distances(points[block], points[among])
        if np.ptp(episodes[among]):
            table[episodes[block, None] == episodes[among]] = np.inf
        nearest.append(table.min(1))
    return np.concatenate(nearest)


def thinned(rows: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Samples some of `rows`, at the rate that would leave `MAX_NEIGHBOURS` of `total` rows."""
    return rng.permutation(rows)[: -(-len(rows) * MAX_NEIGHBOURS // total)]


def style_probabilities(
    points: np.ndarray, episodes: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns [point, style] probabilities, which are shared among styles that act alike there.

    With few episodes, a network uses the style to recall the episode, and so learns each style's
    task from a fraction of the log. These probabilities depend on other episodes alone. They are
    in proportion to `d^−m`, where `d` is the distance to the style and `m` predicts `labels` best.
    """
    members = (np.flatnonzero(labels == style) for style in range(labels.max() + 1))
    distances = [nearest_distances(points, episodes, thinned(x, len(points), rng)) for x in members]
    scores = -np.log(np.column_stack(distances) + 1e-3)
    fits = [log_softmax(m * scores, 1)[np.arange(len(labels)), labels].mean() for m in SHARPNESSES]
    return np.exp(log_softmax(SHARPNESSES[np.argmax(fits)] * scores, 1))
