"""Clustering by expectation-maximisation (SORL, Mao et al., 2024, section 4.1)."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta, field, structs

from unbraid.clustering.base import Clusterer
from unbraid.clustering.e_step import EStep
from unbraid.clustering.mixture import HIDDEN, OCCUPANCY_WEIGHT, RANK, ROUNDS, Mixture
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import Count, Hidden, Rank


class EM(Clusterer, frozen=True):
    """One behaviour policy per style, as low-rank adapters on a shared network.

    E-step: `p(k | episode) ∝ exp(tempering · Σ_t log π_k(a_t | s_t) + occupancy_weight · c_k)`,
    where `c_k` is the occupancy score.
    M-step: cloning, with each episode weighted by that posterior. Fields: docs/settings.md.
    """

    name: ClassVar[str] = "em"

    posterior: Literal["exact", "paper"] = "exact"
    tempering: Annotated[float, Meta(gt=0, le=1)] | None = None
    occupancy_weight: Annotated[float, Meta(ge=0, le=1e6)] = field(
        default=OCCUPANCY_WEIGHT, name="visits"
    )
    init: Literal["search", "random"] = field(default="search", name="start")
    n_init: Count = field(default=3, name="starts")
    n_iter: Count = field(default=ROUNDS, name="rounds")
    hidden: Hidden = HIDDEN
    rank: Rank = RANK

    def check(self, data: Trajectories, count: int | None) -> None:
        if count is None and self.init == "random":
            raise InputError("em.init=random cannot find the number of styles. Give --styles.")
        super().check(data, count)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        mixture = self.mixture(data, rng, monitor)
        if count is None or self.init == "search":
            return self.refined(mixture, mixture.cut(count))
        if self.tempering is None:
            mixture.calibrate(np.zeros(mixture.data.episodes, int))
        players = mixture.players.max() + 1
        firsts = [
            rng.dirichlet(np.ones(count), players)[mixture.players] for _ in range(self.n_init)
        ]
        return self._best(mixture, firsts)

    def mixture(self, data: Trajectories, rng: np.random.Generator, monitor: Monitor) -> Mixture:
        return Mixture(
            data, rng, monitor, EStep(self.posterior, self.tempering or 1, self.occupancy_weight)
        )

    def refined(
        self,
        mixture: Mixture,
        labels: np.ndarray,
        free: np.ndarray | bool = True,
        by_size: bool = True,
    ) -> Styles:
        """By EM from `labels`, where -1 is unknown. Only the `free` episodes may change style."""
        if self.tempering is None:
            mixture.calibrate(labels)
        first = 1.0 * (labels[:, None] == np.arange(labels.max() + 1))
        return self._best(mixture, [first], free, by_size)

    def _best(
        self,
        mixture: Mixture,
        firsts: list[np.ndarray],
        free: np.ndarray | bool = True,
        by_size: bool = True,
    ) -> Styles:
        fits = [mixture.fitted(each, free, self.n_iter, self.hidden, self.rank) for each in firsts]
        resolved = structs.replace(self, tempering=mixture.e_step.tempering)
        return mixture.styles(max(fits, key=lambda each: each.score), resolved, by_size)
