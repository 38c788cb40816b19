"""The verdict's own search for styles. It needs only the log, so it can run beside the first."""

from typing import NamedTuple, Self

import numpy as np

from unbraid.clustering.embedding.fitting import fit_embedder
from unbraid.clustering.sample import Sample
from unbraid.clustering.search.tree_search import Node, grow_tree
from unbraid.clustering.search.units import Units
from unbraid.data.trajectories import Trajectories
from unbraid.training.monitor import Monitor

STREAM = 7  # The job's other random streams are numbered from 0 to 6.


class SecondSearch(NamedTuple):
    units: Units
    root: Node

    @classmethod
    def of(cls, data: Trajectories, seed: int, history: bool = False) -> Self:
        rng = np.random.default_rng(seed).spawn(STREAM + 1)[STREAM]
        sample = Sample.of(data.with_known_actions()[0], rng)
        embedder = fit_embedder(sample, rng, Monitor(), history)
        units = Units.of(sample, embedder, embedder.embed_episodes(sample.data, sample.episodes))
        return cls(units, grow_tree(units, rng, Monitor()))
