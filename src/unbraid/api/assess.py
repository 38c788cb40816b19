"""Filling in what a run has not yet been judged on."""

from collections.abc import Callable
from functools import cache

import numpy as np
from msgspec import structs

from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Assessment
from unbraid.storage.results import Results
from unbraid.training.monitor import Monitor


def assess_run(
    run: Results, data: Callable[[], Trajectories], monitor: Monitor, estimates: bool
) -> Assessment:
    """Changes the run in memory alone. The data is asked for only if something is missing."""
    # The first two streams are those of clustering and of learning.
    *_, verdict_rng, estimates_rng = np.random.default_rng(run.manifest.seed).spawn(4)
    found, segmented = run.manifest.assessment, cache(lambda: run.styles.segmented(data()))
    if found is None:
        logs, styles = segmented()
        from unbraid.evaluation.assessment import assess

        found, run.novelty_models = assess(logs, styles, run.policies, verdict_rng, monitor)
        run.manifest = structs.replace(run.manifest, assessment=found)
    if estimates and found.estimates is None and run.best is not None:
        logs, styles = segmented()
        from unbraid.evaluation.off_policy.returns import estimate_returns

        actor = (run.actor, run.best) if run.actor else None
        estimated = estimate_returns(logs, styles, run.policies, actor, estimates_rng, monitor)
        found = structs.replace(found, estimates=estimated)
        run.manifest = structs.replace(run.manifest, assessment=found)
    return found
