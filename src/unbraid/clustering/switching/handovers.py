"""From states to styles, segment by segment.

Two players may share a state, such as their first steps, and joining states can give it to only
one. That one's policy then learns both, and Baum-Welch never mends it. But a smooth change of state
is no change of player, so a segment belongs to the style that it runs smoothly into or out of.
"""

import numpy as np

from unbraid.clustering.timeline import Timeline

OWN_VOTES = 3  # For the style that a state was joined to, beside one for each of its segments.


def styles_by_segment(states: Timeline, members: np.ndarray, smooth: np.ndarray) -> Timeline:
    """`members` is [state, style]. `smooth` flags the segments that go on from the one before."""
    labels, sizes = states.segments.style, states.segments.stop - states.segments.start
    # A style's largest state is taken to be its alone.
    largest = (members * np.bincount(labels, sizes, len(members))[:, None]).argmax(0)
    certain, stretches = labels[:, None] == largest, np.cumsum(~smooth) - 1
    votes = np.add.reduceat(certain * sizes[:, None], np.flatnonzero(~smooth))[stretches]
    shares = _or_else(certain, votes / np.maximum(votes.sum(1, keepdims=True), 1))
    usual = OWN_VOTES * members.astype(float)
    np.add.at(usual, labels, shares)
    shares = _or_else(shares, usual[labels] / usual[labels].sum(1, keepdims=True))
    return Timeline(states.lengths, states.segment_firsts, shares)


def _or_else(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(rows.any(1, keepdims=True), rows, others)
