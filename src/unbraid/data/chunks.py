"""Working on a log that passes the memory budget: a part at a time, or on a sample."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.stores.lazy import HistoryStack, LazyRows, ProcessGroup, Shard
from unbraid.data.stores.step_arrays import StepArrays
from unbraid.data.trajectories import Trajectories

MAX_CHUNK_ROWS = 2**18
MIN_PIECES = 16  # Of a sample, which cuts long episodes up to hold so many.
# From some consecutive episodes, and their place in the whole.
Work = Callable[[Trajectories, slice], np.ndarray]


def map_episodes(data: Trajectories, work: Work) -> np.ndarray:
    """The results of `work` on every part, which have a row for each episode."""
    return _stitched(data, work, np.arange(data.episodes + 1))


def map_steps(data: Trajectories, work: Work) -> np.ndarray:
    """Likewise, with a row for each step."""
    return _stitched(data, work, np.append(data.starts, data.steps))


def steps_of(data: Trajectories, episodes: slice) -> slice:
    last = episodes.stop - 1
    return slice(data.starts[episodes.start], data.starts[last] + data.lengths[last])


def subsample(
    data: Trajectories, most: int, labels: np.ndarray, rng: np.random.Generator
) -> tuple[Trajectories, np.ndarray]:
    """About `most` steps with some of every label, and the episode that each piece is of.

    A small log stays whole.
    """
    if data.steps <= most:
        return data, np.arange(data.episodes)
    longest = max(most // max(len(np.unique(labels)), MIN_PIECES), 1)
    counts = -(-data.lengths // longest)
    owners = np.repeat(np.arange(data.episodes), counts)
    offsets = longest * (np.arange(len(owners)) - (counts.cumsum() - counts)[owners])
    lengths = np.minimum(data.lengths[owners] - offsets, longest)
    acted = np.logical_or.reduceat(data.action_known, data.starts[owners] + offsets)

    turns, order = np.empty(len(owners)), rng.permutation(len(owners))
    order = order[np.argsort(~acted[order], kind="stable")]
    for label in np.unique(labels):
        own = order[labels[owners[order]] == label]
        # Halfway to equal shares.
        turns[own] = np.arange(len(own)) / len(own) ** 0.5
    order = order[np.argsort(turns[order], kind="stable")]
    kept = np.sort(order[lengths[order].cumsum() <= most])
    return data.subset(owners[kept], offsets[kept], lengths[kept]), owners[kept]


def gather(
    data: Trajectories, batch_at: Callable[[np.ndarray], Any], rows: np.ndarray | None = None
) -> Any:
    """`batch_at(rows)`, by default of every row. If that would not fit, it is computed lazily."""
    if rows is None:
        rows_fit = _in_memory(data)
        return batch_at(np.arange(data.steps)) if rows_fit else LazyRows(data.steps, batch_at)
    if len(rows) <= data.chunk_rows:
        return batch_at(rows)
    return LazyRows(len(rows), lambda places: batch_at(rows[places]))


def _in_memory(data: Trajectories) -> bool:
    return data.steps <= data.chunk_rows and data.peers is None


def _stitched(data: Trajectories, work: Work, places: np.ndarray) -> np.ndarray:
    if _in_memory(data):
        return work(data, slice(0, data.episodes))
    whole = None
    for episodes, result in _results(data, work):
        if whole is None:
            whole = data.store.empty((places[-1], *result.shape[1:]), result.dtype)
        whole[places[episodes.start] : places[episodes.stop]] = result
    assert whole is not None
    return whole


def _results(data: Trajectories, work: Work) -> Iterator[tuple[slice, np.ndarray]]:
    """Each process works on the parts that it holds, and tells the others."""
    groups = data.starts // min(data.chunk_rows, MAX_CHUNK_ROWS) + data.episode_process
    edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), data.episodes]
    parts = [slice(*pair) for pair in pairwise(edges)]

    def done(episodes: slice) -> np.ndarray:
        chunk = data.subset(np.arange(episodes.start, episodes.stop))
        return work(chunk.replace(peers=None, arrays=chunk.arrays.local_only()), episodes)

    if (peers := data.peers) is None:
        yield from ((episodes, done(episodes)) for episodes in parts)
        return
    queues = (
        [p for p in parts if data.episode_process[p.start] == at] for at in range(peers.count)
    )
    for turn in zip_longest(*queues):
        content = io.BytesIO()
        if own := turn[peers.index]:
            np.save(content, done(own))
        for source, episodes in enumerate(turn):
            if episodes:
                yield episodes, np.load(io.BytesIO(peers.broadcast(content.getvalue(), source)))


def shard_trajectories(data: Trajectories, peers: ProcessGroup, store: ArrayStore) -> Trajectories:
    """Each process gets consecutive episodes, with about the same number of steps."""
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
