"""Clustering by expectation-maximisation (SORL, Mao et al., 2024, section 4.1)."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta, field, structs

from unbraid.clustering.base import Clusterer
from unbraid.clustering.e_step import EStep
from unbraid.clustering.geometry import one_hot
from unbraid.clustering.m_step import HIDDEN, RANK
from unbraid.clustering.mixture import N_ITER, OCCUPANCY_WEIGHT, Mixture
from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import Count, Hidden, Rank


class EM(Clusterer, frozen=True):
    """Fits one behaviour policy per style, as low-rank adapters on a shared network.

    The E-step is `p(k | episode) ∝ exp(tempering · Σ_t log π_k(a_t | s_t) + occupancy_weight ·
    c_k)`, where `c_k` is the occupancy score. The M-step is cloning, weighted by that posterior.
    """

    name: ClassVar[str] = "em"

    posterior: Literal["exact", "paper"] = "exact"
    tempering: Annotated[float, Meta(gt=0, le=1)] | None = None
    occupancy_weight: Annotated[float, Meta(ge=0, le=1e6)] = field(
        default=OCCUPANCY_WEIGHT, name="visits"
    )
    init: Literal["search", "random"] = field(default="search", name="start")
    n_init: Count = field(default=3, name="starts")
    n_iter: Count = field(default=N_ITER, name="rounds")
    hidden: Hidden = HIDDEN
    rank: Rank = RANK

    @property
    def e_step(self) -> EStep:
        return EStep(self.posterior, self.tempering or 1, self.occupancy_weight)

    def check(self, data: Trajectories, count: int | None) -> None:
        if count is None and self.init == "random":
            raise InputError("em.init=random cannot find the number of styles. Give --styles.")
        super().check(data, count)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        mixture = Mixture(data, rng, monitor, self.e_step)
        if count is None or self.init == "search":
            labels = mixture.cut_tree(count)
            return self._fit(mixture, labels, [one_hot(labels)])
        players, alpha = mixture.players, np.ones(count)
        starts = [rng.dirichlet(alpha, players.max() + 1)[players] for _ in range(self.n_init)]
        return self._fit(mixture, np.zeros(len(players), int), starts)

    def _fit(
        self, mixture: Mixture, labels: np.ndarray, starts: list[np.ndarray], given: bool = False
    ) -> Styles:
        """Calibrates on `labels`, and keeps the best start. `given` labels cannot change."""
        if self.tempering is None:
            mixture.calibrate(labels)
        free = labels < 0 if given else True
        fits = [mixture.fit(start, free, self.n_iter, self.hidden, self.rank) for start in starts]
        resolved = structs.replace(self, tempering=mixture.e_step.tempering)
        best = max(fits, key=lambda fit: fit.log_likelihood)
        return mixture.styles(best, resolved, by_size=not given)


def styles_from_labels(
    data: Trajectories, labels: np.ndarray, method: EM, rng: np.random.Generator, monitor: Monitor
) -> Styles:
    """Returns styles that keep the user's labels. EM assigns the episodes whose label is -1.

    Every label from 0 up must have an episode with an action.
    """
    mixture = Mixture(data, rng, monitor, method.e_step)
    given, known = labels[mixture.with_actions], labels >= 0
    styles = method._fit(mixture, given, [one_hot(given)], given=True)
    styles.posterior[known] = np.eye(styles.count)[labels[known]]
    return styles
