"""Dividing a log among processes, so that each holds the steps of some episodes only."""

from dataclasses import replace

from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.stores.history import HistoryStack
from unbraid.data.stores.shards import ProcessGroup, Shard
from unbraid.data.stores.step_arrays import StepArrays
from unbraid.data.trajectories import Trajectories


def sharded(data: Trajectories, peers: ProcessGroup, store: ArrayStore) -> Trajectories:
    """Each process gets consecutive episodes, with about the same number of steps."""
    lengths = data.lengths
    processes = ((lengths.cumsum() - lengths / 2) * peers.count / lengths.sum()).astype(int)
    first, stop = (lengths[processes < index].sum() for index in (peers.index, peers.index + 1))

    def shard(whole: HistoryStack) -> HistoryStack:
        # A view would keep the whole log's file alive.
        local = store.copied(whole.rows[first:stop])
        return replace(whole, rows=Shard(local, first, len(whole.rows), peers))

    rewards, finals = (
        None if values is None else store.copied(values)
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
