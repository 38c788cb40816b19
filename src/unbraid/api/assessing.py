"""Adding the verdict and the other findings about its styles to a run."""

from copy import copy

import numpy as np
from msgspec import structs

from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.assessment import assess, with_policies
from unbraid.evaluation.curation.reference import reference_for_styles
from unbraid.evaluation.second_search import SecondSearch
from unbraid.storage.results import Results
from unbraid.training.budget import minimums_for
from unbraid.training.devices import run_in_threads
from unbraid.training.monitor import Monitor

STREAM = 2  # The seed's first two random streams are used for clustering and for learning.


def assess_styles(
    run: Results, data: Trajectories, monitor: Monitor, search: SecondSearch | None = None
) -> None:
    """Uses no policy, so it can run while they train. `adopt_assessment` completes it."""
    (logs, styles), seed = run.styles.segmented(data), run.manifest.seed
    rng, reference_rng = np.random.default_rng(seed).spawn(STREAM + 1)[STREAM].spawn(2)

    def fit_reference() -> None:
        if not (run.reference or run.manifest.switching):
            run.reference = reference_for_styles(logs, styles.labels, reference_rng)

    jobs = lambda: assess(logs, styles, seed, rng, monitor, search), fit_reference
    with minimums_for(data):
        (assessment, run.novelty_models), _ = run_in_threads(*jobs, parallel=not data.store.mapped)
    run.manifest = structs.replace(run.manifest, assessment=assessment)


def assess_whole(run: Results, data: Trajectories, monitor: Monitor) -> None:
    assess_styles(assessed := copy(run), data, monitor)
    adopt_assessment(run, assessed, data)


def adopt_assessment(run: Results, assessed: Results, data: Trajectories) -> None:
    """Gives `run` the findings of `assessed`, if it has any, and scores the run's policies."""
    if assessment := assessed.manifest.assessment:
        assessment = with_policies(assessment, *run.styles.segmented(data), run.policies)
        run.manifest = structs.replace(run.manifest, assessment=assessment)
        run.novelty_models, run.reference = assessed.novelty_models, assessed.reference
