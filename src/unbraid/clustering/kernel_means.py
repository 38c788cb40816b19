"""A kernel embedding of the states that an episode visits.

Novelty, the report and runs older than format version 5 use it. EM uses `Discriminant` instead.
"""

import numpy as np
from scipy.sparse import csr_array

from unbraid.data.chunks import evenly_spaced_rows
from unbraid.data.stores.array_store import blocks_of
from unbraid.data.trajectories import Trajectories

FREQUENCIES = 256
MAX_STEPS = 256
BLOCK_ROWS = 2**11


def random_frequencies(dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Samples a Gaussian kernel of bandwidth √dimensions, the usual distance between states."""
    return rng.normal(0, dimensions**-0.5, (dimensions, FREQUENCIES)).astype(np.float32)


def embed(
    data: Trajectories, episodes: np.ndarray, frequencies: np.ndarray, with_actions: bool = False
) -> np.ndarray:
    """Returns each episode's mean of random Fourier features."""
    embeddings = []
    blocks = np.minimum(data.lengths[episodes], MAX_STEPS).cumsum() // BLOCK_ROWS
    for block in np.split(episodes, np.flatnonzero(np.diff(blocks)) + 1):
        rows, counts = evenly_spaced_rows(data, block, MAX_STEPS)
        steps = data.states(rows)
        if with_actions:
            steps = np.hstack([steps, data.action_space.as_vectors(data.encoded_actions(rows))])
        phases = steps @ frequencies
        weights = np.repeat(1 / counts, counts).astype(np.float32)
        means = csr_array((weights, np.arange(len(rows)), np.append(0, counts.cumsum())))
        embeddings.append(np.hstack([means @ wave(phases) for wave in (np.cos, np.sin)]))
    return np.concatenate(embeddings)


def kernel_similarity(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns `-log` of the squared distance to each centre.

    Multiplied by a weight w, it is the log-likelihood of a Gaussian in 2w dimensions whose variance
    is fitted to the episode. So it needs no scale, and a distant episode favours no centre.
    """
    blocks = (embeddings[rows] for rows in blocks_of(embeddings))
    squares = np.vstack([(x**2).sum(1)[:, None] - 2 * x @ centres.T for x in blocks])
    squares += (centres**2).sum(1)
    return -np.log(np.maximum(squares, 0) + 1e-3)
