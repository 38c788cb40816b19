"""Running a job: find the styles, train the policies, evaluate them, and write the run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import structs

from unbraid.api.evaluate import RolloutOptions, assess_run
from unbraid.api.plan import Plan
from unbraid.api.report import REPORT_FILE, render_report
from unbraid.api.resuming import Output, describe_job, lock_run
from unbraid.api.run import Run, load
from unbraid.api.training import train_run
from unbraid.data.chunks import shard_trajectories
from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, StorageError, TrainingError
from unbraid.storage import manifest as manifests
from unbraid.storage.folder import write_files
from unbraid.storage.manifest import Manifest
from unbraid.storage.metrics import METRICS_FILE, encode_records
from unbraid.storage.results import WEIGHTS_FILE, checksum, encode_weights
from unbraid.storage.tables import encode_tables, outdated_tables
from unbraid.training.budget import minimums_for
from unbraid.training.devices import Processes, is_lost_peer
from unbraid.training.monitor import Monitor

NO_REPORT = b"<!doctype html><title>No report</title><p>Make it with <code>unbraid report</code>."


def execute(
    plan: Plan,
    data: Trajectories,
    output: Output | None,
    monitor: Monitor,
    rollouts: Sequence[tuple[int, bool | None]] = ((20, None),),
    extra_files: Mapping[str, bytes] | None = None,
) -> Run:
    """Runs the job. Each of `rollouts` is a number of episodes, and whether to sample actions."""
    if plan.env:
        from unbraid.evaluation.environments import check_environment

        check_environment(plan.env, data.observation_space, data.action_space)
    data = data.replace(groups=plan.groups)
    job = describe_job(plan, data)
    with (
        minimums_for(data),
        lock_run(output, plan, job, data.store, monitor) as (start, checkpoint),
    ):
        if output and start.finished:
            return load(output.folder)
        for note in (*data.notes, *plan.notes):
            monitor.note(note)
        data = data.replace(budget=start.memory)
        if data.store.mapped:
            monitor.note(f"The logs stream from disk, within {data.budget / 1e9:.3g} GB of memory.")
        if Processes().count > 1 and data.peers is None:
            data = shard_trajectories(data, Processes(), ArrayStore(start.memory))

        run, data = train_run(plan, job, data, checkpoint, monitor, bool(output))
        run.path = output.folder if output else None
        run.data = None if data.peers else data  # A shard is unusable once its peers have exited.
        run.records = monitor.records

        # The trained run is saved even if evaluating it or drawing its report fails.
        files = {**(extra_files or {}), REPORT_FILE: NO_REPORT}
        errors: list[Exception] = []
        with _defer_errors(errors):
            if output:
                # Estimates take long, so they wait for `evaluate`. That needs the logs' files, and
                # it would be too late for the last record.
                now = any(Processes().all_gather(bool(monitor.listeners) or not data.sources))
                assess_run(run, lambda: data, monitor, estimates=bool(plan.learner) and now)
            for episodes, sample in rollouts if plan.env else ():
                options = RolloutOptions(plan.env, episodes, sample, plan.seed)
                evaluations = (*run.manifest.evaluations, options.roll_out(run, data, monitor))
                run.manifest = structs.replace(run.manifest, evaluations=evaluations)
        with _defer_errors(errors):
            if output and run.manifest.assessment:
                evaluations = run.manifest.evaluations
                env = plan.env if evaluations and checkpoint else None
                files[REPORT_FILE] = render_report(run, data, evaluations, env, monitor)
        with _defer_errors(errors):
            monitor.record("result", **_final_metrics(run.manifest))

        if checkpoint:
            files |= encode_run(run, data, monitor)
            write_files(checkpoint.run, files, outdated_tables(checkpoint.run, run.styles))
    if not errors:
        return run
    if isinstance(error := errors[-1], InputError | TrainingError):
        saved = f" The run is saved in {run.path}; use unbraid evaluate." if output else ""
        raise type(error)(f"{error}{saved}") from None
    raise error


@contextmanager
def _defer_errors(errors: list[Exception]) -> Iterator[None]:
    """Collects an error instead of raising it, unless `--resume` could recover from it."""
    try:
        yield
    except Exception as error:
        if is_lost_peer(error) or isinstance(error, StorageError):
            raise
        errors.append(error)


def _final_metrics(manifest: Manifest) -> dict[str, float]:
    metrics = {"styles": len(manifest.styles), "held_out_gain": manifest.held_out_gain}
    estimates = manifest.assessment and manifest.assessment.estimates
    for style, estimate in enumerate(estimates.policies if estimates else ()):
        metrics[f"estimated_return_{style}"] = estimate.mean_return
    for style, score in enumerate(manifest.evaluations[0].styles if manifest.evaluations else ()):
        metrics[f"played_return_{style}"] = score.mean_return
    return metrics


def encode_run(run: Run, data: Trajectories, monitor: Monitor) -> dict[str, bytes]:
    """Returns the run's files. The manifest is last, because it marks the run as complete."""
    weights = encode_weights(run)
    run.manifest = structs.replace(run.manifest, weights_sha256=checksum(weights))
    return {
        **encode_tables(run.styles, data, run.curation),
        METRICS_FILE: encode_records(monitor.records),
        WEIGHTS_FILE: weights,
        manifests.MANIFEST_FILE: manifests.encode_manifest(run.manifest),
    }
