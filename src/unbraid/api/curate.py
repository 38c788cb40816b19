"""`unbraid curate`: finding the faulty episodes, and the styles of the others."""

from dataclasses import replace

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from unbraid.api.job import encode_run
from unbraid.api.plan import Plan, metadata_columns
from unbraid.api.report import REPORT_FILE
from unbraid.api.resuming import Output, describe_job, lock_run
from unbraid.api.run import Run
from unbraid.api.sources import as_list
from unbraid.api.training import train_run
from unbraid.clustering.sample import players_of
from unbraid.data.options import PathLike, ReadOptions
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.curation.faults import find_faults
from unbraid.evaluation.curation.findings import Curation
from unbraid.evaluation.curation.predictability import predictability
from unbraid.evaluation.curation.reference import MIN_EPISODES
from unbraid.io.readers import read_with_log
from unbraid.report.curation_page import curation_html
from unbraid.storage.folder import write_files
from unbraid.storage.tables import outdated_tables
from unbraid.training.budget import minimums_for
from unbraid.training.monitor import Monitor


def curate(
    data: Trajectories | PathLike,
    *,
    out: PathLike | None = None,
    styles: int | None = None,
    styles_by: PathLike | ArrayLike | None = None,
    group: str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Finds the episodes to drop and the styles of the others. It needs no rewards.

    The run's `curation` has each episode's `quality`, `keep`, `reasons`, `idle_start` and
    `idle_end`. `fit` describes the arguments. See docs/curating.md.
    """
    if not isinstance(data, Trajectories):
        options = ReadOptions.of(metadata=metadata_columns(styles, group, styles_by))
        data, _ = read_with_log(as_list(data), options)
    plan = Plan.of(data, None, False, group, styles_by, styles=styles, seed=seed)
    return execute_curation(plan, data, Output.of(out, overwrite, False), Monitor.of(progress))


def execute_curation(
    plan: Plan, data: Trajectories, output: Output | None, monitor: Monitor
) -> Run:
    data = data.replace(groups=plan.groups)
    job = describe_job(plan, data)
    job.settings["curate"] = True  # So that `cluster --resume` does not take it for its own.
    faults_rng, scores_rng = np.random.default_rng([plan.seed, 1]).spawn(2)
    with lock_run(output, plan, job, data.store, monitor) as (_, checkpoint):
        for note in (*data.notes, *plan.notes):
            monitor.note(note)
        with monitor.progress("finding faults", data.episodes) as advance:
            findings, excess, idle, reference = find_faults(data, faults_rng, advance)
        if reference is None:
            monitor.note(
                f"Fewer than {MIN_EPISODES} episodes cannot show what is usual, so only repeats "
                "are found."
            )
        kept = excess == 0
        # Faulty episodes would blur the styles, or become styles of their own.
        sound = len(np.unique(players_of(data)[kept & data.has_actions]))
        if isinstance(plan.styles, int | None) and sound >= (plan.styles or 1):
            plan = replace(plan, hidden=~kept)
        with minimums_for(data):
            run, data = train_run(plan, job, data, None, monitor)
        with monitor.progress("scoring episodes", 1) as advance:
            scores = predictability(data, run.styles.labels, kept, scores_rng)
            advance(1)
        quality = np.where(kept, 0.5 + scores / 2, 0.49 / (1 + np.log(excess.clip(1))))
        run.curation, run.reference = Curation(quality, idle[:, 0], idle[:, 1], findings), reference
        run.manifest = structs.replace(run.manifest, findings=findings)
        run.data, run.records = data, monitor.records
        if checkpoint:
            run.path = checkpoint.run
            with monitor.progress("drawing the report", 1) as advance:
                files = {REPORT_FILE: curation_html(run, data).encode(errors="replace")}
                advance(1)
            files |= encode_run(run, data, monitor)
            write_files(checkpoint.run, files, outdated_tables(checkpoint.run, run.styles))
    return run
