"""Processes a log that exceeds the memory budget: in chunks, by sampling, or in shards."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from unbraid.data.indexing import ragged_arange, ragged_split
from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.stores.lazy import HistoryStack, LazyRows, ProcessGroup, Shard
from unbraid.data.trajectories import StepArrays, Trajectories

MAX_CHUNK_ROWS = 2**18
MIN_PIECES = 16  # `subsample` cuts long episodes so that at least this many pieces fit.
# Takes a chunk of consecutive episodes, and their positions in the whole log.
Work = Callable[[Trajectories, slice], np.ndarray]


def map_episodes(data: Trajectories, work: Work) -> np.ndarray:
    """Concatenates the results of `work`, which returns a row for each episode of a chunk."""
    return _map_chunks(data, work, np.arange(data.episodes + 1))


def map_steps(data: Trajectories, work: Work) -> np.ndarray:
    """Concatenates the results of `work`, which returns a row for each step of a chunk."""
    return _map_chunks(data, work, np.append(data.starts, data.steps))


def steps_of(data: Trajectories, episodes: slice) -> slice:
    last = episodes.stop - 1
    return slice(data.starts[episodes.start], data.starts[last] + data.lengths[last])


def evenly_spaced_rows(
    data: Trajectories, episodes: np.ndarray, max_rows: int, first_steps: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns up to `max_rows` rows of each episode, and how many each episode contributes.

    The `first_steps` steps, which must be fewer than `max_rows`, are always included.
    """
    lengths = data.lengths[episodes]
    counts = np.minimum(lengths, max_rows)
    index = ragged_arange(counts)
    stride = np.where(lengths > max_rows, (lengths - first_steps) / (max_rows - first_steps), 1)
    # Jitter by the golden ratio keeps the stride from aliasing with a periodic gait.
    jitter = index * 0.6180339887 % 1
    later = first_steps + ((index - first_steps + jitter) * np.repeat(stride, counts)).astype(int)
    steps = np.where(index < first_steps, index, later)
    return np.repeat(data.starts[episodes], counts) + steps, counts


def subsample(
    data: Trajectories, max_steps: int, labels: np.ndarray, rng: np.random.Generator
) -> tuple[Trajectories, np.ndarray]:
    """Returns about `max_steps` steps that cover every label, and each piece's source episode."""
    if data.steps <= max_steps:
        return data, np.arange(data.episodes)
    longest = max(max_steps // max(len(np.unique(labels)), MIN_PIECES), 1)
    owners, offsets, lengths = ragged_split(data.lengths, longest)
    acted = np.logical_or.reduceat(data.action_known, data.starts[owners] + offsets)

    ranks, order = np.empty(len(owners)), rng.permutation(len(owners))
    order = order[np.argsort(~acted[order], kind="stable")]
    for label in np.unique(labels):
        pieces = order[labels[owners[order]] == label]
        # Each label's sample grows with the square root of its size, which evens them out.
        ranks[pieces] = np.arange(len(pieces)) / len(pieces) ** 0.5
    order = order[np.argsort(ranks[order], kind="stable")]
    kept = np.sort(order[lengths[order].cumsum() <= max_steps])
    return data.subset(owners[kept], offsets[kept], lengths[kept]), owners[kept]


def gather(
    data: Trajectories, batch_at: Callable[[np.ndarray], Any], rows: np.ndarray | None = None
) -> Any:
    """Returns `batch_at(rows)`, lazily if it would not fit. The default is every row."""
    if rows is None:
        fits = _in_memory(data)
        return batch_at(np.arange(data.steps)) if fits else LazyRows(data.steps, batch_at)
    if len(rows) <= data.chunk_rows:
        return batch_at(rows)
    return LazyRows(len(rows), lambda indices: batch_at(rows[indices]))


def _in_memory(data: Trajectories) -> bool:
    return data.steps <= data.chunk_rows and data.peers is None


def _map_chunks(data: Trajectories, work: Work, edges: np.ndarray) -> np.ndarray:
    if _in_memory(data):
        return work(data, slice(0, data.episodes))
    whole = None
    for episodes, result in _chunk_results(data, work):
        if whole is None:
            whole = data.store.empty((edges[-1], *result.shape[1:]), result.dtype)
        whole[edges[episodes.start] : edges[episodes.stop]] = result
    assert whole is not None
    return whole


def _chunk_results(data: Trajectories, work: Work) -> Iterator[tuple[slice, np.ndarray]]:
    """Each process works on its own chunks, and broadcasts the results to the others."""
    groups = data.starts // min(data.chunk_rows, MAX_CHUNK_ROWS) + data.episode_process
    edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), data.episodes]
    chunks = [slice(*pair) for pair in pairwise(edges)]

    def compute(episodes: slice) -> np.ndarray:
        chunk = data.subset(np.arange(episodes.start, episodes.stop))
        return work(chunk.replace(peers=None, arrays=chunk.arrays.local_only()), episodes)

    if (peers := data.peers) is None:
        yield from ((episodes, compute(episodes)) for episodes in chunks)
        return
    owners = data.episode_process
    queues = ([c for c in chunks if owners[c.start] == index] for index in range(peers.count))
    for turn in zip_longest(*queues):
        content = io.BytesIO()
        if local := turn[peers.index]:
            np.save(content, compute(local))
        for source, episodes in enumerate(turn):
            if episodes:
                yield episodes, np.load(io.BytesIO(peers.broadcast(content.getvalue(), source)))


def shard_trajectories(data: Trajectories, peers: ProcessGroup, store: ArrayStore) -> Trajectories:
    """Gives each process a range of episodes with about the same number of steps."""
    lengths = data.lengths
    processes = ((lengths.cumsum() - lengths / 2) * peers.count / lengths.sum()).astype(int)
    first, stop = (lengths[processes < index].sum() for index in (peers.index, peers.index + 1))

    def shard(whole: HistoryStack) -> HistoryStack:
        # A view would keep the whole log's file alive.
        local = store.copy(whole.rows[first:stop])
        return replace(whole, rows=Shard(local, first, len(whole.rows), peers))

    rewards, finals = (
        None if values is None else store.copy(values)
        for values in (data.rewards, data.final_observations)
    )
    return data.replace(
        normaliser=data.normaliser,
        peers=peers,
        episode_process=processes,
        store=store,
        budget=store.budget,
        masks=None,
        arrays=StepArrays(*map(shard, data.arrays)),
        rewards=rewards,
        final_observations=finals,
    )
