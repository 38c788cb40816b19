"""Forward-backward (Rabiner, 1989), with the styles' policies as the emissions."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.chunks import map_steps
from unbraid.data.indexing import ragged_arange
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.policy.likelihood import clip_log_likelihoods
from unbraid.policy.policy import Policy
from unbraid.training.cloning import layers_of, log_likelihood_table

BLOCK_STEPS = 2**14  # Blocks of one size compile once.
MAX_NATS = 4.0  # This caps a step's evidence against a style, so that outliers cause no switch.


class Smoothed(NamedTuple):
    posterior: np.ndarray  # [step, style]
    counts: np.ndarray  # The expected numbers of transitions.


def log_emissions(data: Trajectories, clones: Sequence[Policy]) -> np.ndarray:
    """Returns [step, style], relative to the most likely style. A step with no action gets 0."""
    table = log_likelihood_table(data, list(map(layers_of, clones)), np.arange(data.steps))
    table = clip_log_likelihoods(table)
    table -= table.max(1, keepdims=True)
    return np.where(data.action_known[:, None], table, 0)


def smooth(
    data: Trajectories, clones: Sequence[Policy], transitions: np.ndarray, tempering: float
) -> Timeline:
    def posterior(chunk: Trajectories, _: slice) -> np.ndarray:
        emissions = np.maximum(tempering * log_emissions(chunk, clones), -MAX_NATS)
        return forward_backward(emissions, chunk.lengths, transitions).posterior

    return Timeline.of_steps(data.lengths, map_steps(data, posterior))


def forward_backward(
    emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray
) -> Smoothed:
    """All styles are equally likely at the start of an episode."""
    likelihoods, matrix = np.exp(emissions, dtype=np.float32), transitions.astype(np.float32)
    firsts = ragged_arange(lengths) == 0
    forward = likelihoods * _predict(likelihoods, firsts, matrix)
    evidence = forward.sum(1)
    forward /= evidence[:, None]
    backward = _predict(likelihoods[::-1], np.roll(firsts, -1)[::-1], matrix.T)[::-1]
    posterior = forward * backward
    totals = posterior.sum(1, keepdims=True)
    posterior /= totals
    arrivals = likelihoods * backward * (~firsts / evidence)[:, None] / totals
    return Smoothed(posterior, transitions * (forward[:-1].T @ arrivals[1:]))


def log_evidence(emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray) -> float:
    """Returns the log-likelihood of all the episodes."""
    likelihoods = np.exp(emissions, dtype=np.float32)
    priors = _predict(likelihoods, ragged_arange(lengths) == 0, transitions.astype(np.float32))
    return float(np.log(np.einsum("ts,ts->t", likelihoods, priors)).sum(dtype=float))


def _predict(likelihoods: np.ndarray, firsts: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Returns the belief at each step, given only the steps before it."""
    belief, priors = np.ones(len(matrix), np.float32), []
    for start in range(0, len(firsts), BLOCK_STEPS):
        rows = np.minimum(np.arange(start, start + BLOCK_STEPS), len(firsts) - 1)
        belief, block = _filter(belief, likelihoods[rows], firsts[rows], matrix)
        priors.append(block)
    return np.concatenate(priors)[: len(firsts)]


@jax.jit
def _filter(belief: Array, likelihoods: Array, firsts: Array, matrix: Array) -> tuple[Array, Array]:
    def step(belief: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        prior = jnp.where(row[1], 1 / len(matrix), (belief[:, None] * matrix).sum(0))
        joint = prior * row[0]
        return joint / joint.sum(), prior

    return jax.lax.scan(step, belief, (likelihoods, firsts))
