"""Clustering by expectation-maximisation (SORL, Mao et al., 2024, section 4.1)."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta, structs

from unbraid.clustering.clusterer import Clusterer
from unbraid.clustering.search import search
from unbraid.clustering.styles import Styles
from unbraid.clustering.survey import HIDDEN, RANK, ROUNDS, VISITS, Survey
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.monitor import Monitor
from unbraid.training.options import Count, Hidden, Rank


class EM(Clusterer, frozen=True, forbid_unknown_fields=True):
    """One behaviour policy per style, as low-rank adapters on a shared network.

    E-step: `p(k | episode) ∝ exp(tempering · Σ_t log π_k(a_t | s_t) + visits · closeness_k)`.
    M-step: cloning, with each episode weighted by that posterior. Fields: docs/settings.md.
    """

    name: ClassVar[str] = "em"

    posterior: Literal["exact", "paper"] = "exact"
    tempering: Annotated[float, Meta(gt=0, le=1)] | None = None
    visits: Annotated[float, Meta(ge=0, le=1e6)] = VISITS
    start: Literal["search", "random"] = "search"
    starts: Count = 3
    rounds: Count = ROUNDS
    hidden: Hidden = HIDDEN
    rank: Rank = RANK

    def check(self, data: Trajectories, count: int | None) -> None:
        if count is None and self.start == "random":
            raise InputError("em.start=random cannot find the number of styles. Give --styles.")
        super().check(data, count)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        survey = Survey(data, rng, self.posterior, self.tempering, self.visits)
        episodes = survey.data.episodes
        if count is not None and self.start == "random":
            firsts = [rng.dirichlet(np.ones(count), episodes) for _ in range(self.starts)]
        else:
            labels = search(survey.sample, survey.starts(), self.starts, count, rng, monitor)
            firsts = [np.zeros((episodes, labels.max() + 1))]
            firsts[0][survey.sample.episodes, labels] = 1
            if self.tempering is None:
                survey.retemper(labels)
        sizes = (self.rounds, self.hidden, self.rank)
        fits = [survey.fitted(first, monitor, True, *sizes) for first in firsts]
        resolved = structs.replace(self, tempering=survey.weighing.tempering)
        return survey.styles(max(fits, key=lambda each: each.score), resolved)
