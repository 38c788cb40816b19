"""Forward-backward (Rabiner, 1989), with the styles' policies as the emissions."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.chunks import map_steps
from unbraid.data.indexing import positions
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.policy.likelihood import clip_log_likelihoods
from unbraid.policy.policy import Policy
from unbraid.training.cloning import layers_of
from unbraid.training.likelihoods import log_likelihood_table

BLOCK_STEPS = 2**14
# Against a style, in one step. Else two outliers would pay for a switch and its return.
MAX_NATS = 4.0


class Smoothed(NamedTuple):
    posterior: np.ndarray  # [step, style]
    counts: np.ndarray  # Expected transitions.


def emissions_of(data: Trajectories, clones: Sequence[Policy]) -> np.ndarray:
    """[step, style], in logs, over the likeliest style's. A step without an action favours none."""
    fits = clip_log_likelihoods(
        log_likelihood_table(data, list(map(layers_of, clones)), np.arange(data.steps))
    )
    fits -= fits.max(1, keepdims=True)
    return np.where(data.action_known[:, None], fits, 0)


def smoothed(
    data: Trajectories, clones: Sequence[Policy], transitions: np.ndarray, tempering: float
) -> Timeline:
    def posterior(part: Trajectories, _: slice) -> np.ndarray:
        emissions = np.maximum(tempering * emissions_of(part, clones), -MAX_NATS)
        return forward_backward(emissions, part.lengths, transitions).posterior

    return Timeline.of_steps(data.lengths, map_steps(data, posterior))


def forward_backward(
    emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray
) -> Smoothed:
    """Every style is as likely as another to begin an episode."""
    fits, moves = np.exp(emissions, dtype=np.float32), transitions.astype(np.float32)
    firsts = positions(lengths) == 0
    before = fits * _foreseen(fits, firsts, moves)
    evidence = before.sum(1)
    before /= evidence[:, None]
    after = _foreseen(fits[::-1], np.roll(firsts, -1)[::-1], moves.T)[::-1]
    posterior = before * after
    totals = posterior.sum(1, keepdims=True)
    posterior /= totals
    arrivals = fits * after * (~firsts / evidence)[:, None] / totals
    counts = transitions * (before[:-1].T @ arrivals[1:])
    return Smoothed(posterior, counts)


def evidence_of(emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray) -> float:
    """The log-likelihood of all the episodes."""
    fits = np.exp(emissions, dtype=np.float32)
    foreseen = _foreseen(fits, positions(lengths) == 0, transitions.astype(np.float32))
    return float(np.log(np.einsum("ts,ts->t", fits, foreseen)).sum(dtype=float))


def _foreseen(fits: np.ndarray, firsts: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The belief at each step, from those before it. Blocks of one size compile once."""
    belief, parts = np.ones(len(moves), np.float32), []
    for start in range(0, len(fits), BLOCK_STEPS):
        rows = np.minimum(np.arange(start, start + BLOCK_STEPS), len(fits) - 1)
        belief, part = _filtered(belief, fits[rows], firsts[rows], moves)
        parts.append(part)
    return np.concatenate(parts)[: len(fits)]


@jax.jit
def _filtered(belief: Array, fits: Array, firsts: Array, moves: Array) -> tuple[Array, Array]:
    def step(belief: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        foreseen = jnp.where(row[1], 1 / len(moves), (belief[:, None] * moves).sum(0))
        seen = foreseen * row[0]
        return seen / seen.sum(), foreseen

    return jax.lax.scan(step, belief, (fits, firsts))
