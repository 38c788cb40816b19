"""Cutting episodes into segments, without copying their steps."""

import numpy as np

from unbraid.data.trajectories import Trajectories


def cut_at(data: Trajectories, firsts: np.ndarray) -> Trajectories:
    """The same steps, with an episode from each of those rows. They include `data.starts`."""
    owners, lengths = data.episode_of(firsts), np.diff(firsts, append=data.steps)
    continues = np.append(owners[1:] == owners[:-1], False)
    following = data.states(firsts + lengths - ~continues)
    following[~continues] = data.final_states()
    offsets, ids = firsts - data.starts[owners], data.episode_ids
    stretches = zip(owners.tolist(), offsets.tolist(), lengths.tolist(), strict=True)
    pieces = data.replace(
        normaliser=data.normaliser,
        lengths=lengths,
        starts=firsts,
        continues=continues,
        terminated=data.terminated[owners] & ~continues,
        episode_process=data.episode_process[owners],
        episode_fractions=data.episode_fractions[owners] * lengths / data.lengths[owners],
        episode_ids=[f"{ids[at]}[{start}:{start + size}]" for at, start, size in stretches],
        metadata={name: [own[at] for at in owners] for name, own in data.metadata.items()},
        groups=data.groups and data.groups.at(owners),
        next_states=following,
        final_observations=None,
    )
    vars(pieces).pop("returns", None)
    return pieces


def segments_of(data: Trajectories, firsts: np.ndarray) -> Trajectories:
    """`cut_at`. Where all rewards come at the ends, each segment ends with its portion of that.

    Otherwise whoever played last would have earned it all.
    """
    pieces = cut_at(data, firsts)
    if not data.has_rewards:
        return pieces
    scores = data.step_rewards(data.starts + data.lengths - 1)
    if np.count_nonzero(data.step_rewards()) > np.count_nonzero(scores):
        return pieces
    owners, rewards = data.episode_of(firsts), data.store.empty((data.steps,), float)
    rewards[:] = 0
    rewards[firsts + pieces.lengths - 1] = scores[owners] * pieces.episode_fractions
    return pieces.replace(rewards=rewards, terminated=data.terminated[owners])
