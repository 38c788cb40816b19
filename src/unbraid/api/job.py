"""Running a job: find the styles, train the policies, evaluate them, and write the run."""

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
from msgspec import convert, structs, to_builtins

from unbraid.api.assessing import assess_policies, assess_styles
from unbraid.api.evaluate import RolloutOptions, assess_run
from unbraid.api.plan import Plan
from unbraid.api.report import REPORT_FILE, render_report
from unbraid.api.resuming import Output, describe_job, lock_run
from unbraid.api.reuse import clones_fit, refit_clones
from unbraid.api.run import Run, load
from unbraid.clustering.em import EM, styles_from_labels
from unbraid.clustering.labelling import with_labelled
from unbraid.clustering.styles import Split, Styles
from unbraid.clustering.switching.method import Switching
from unbraid.data.chunks import shard_trajectories
from unbraid.data.image_encoder import encode_images
from unbraid.data.normaliser import Normaliser
from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, StorageError, TrainingError
from unbraid.evaluation.second_search import SecondSearch
from unbraid.io.given_labels import GivenLabels
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.best_style import episode_returns, rank_styles
from unbraid.learners.policy_choice import choose_policy
from unbraid.learners.style_selector import fit_style_selector
from unbraid.policy.ensembles import StyleSelector
from unbraid.report.tables import styles_table
from unbraid.storage import manifest as manifests
from unbraid.storage.checkpoint import Checkpoint
from unbraid.storage.folder import write_files
from unbraid.storage.manifest import Algorithm, DataRecord, GroupRecord, Job, Manifest, StyleRecord
from unbraid.storage.metrics import METRICS_FILE, encode_records
from unbraid.storage.results import WEIGHTS_FILE, checksum, encode_weights
from unbraid.storage.tables import encode_tables, outdated_tables
from unbraid.training import checkpoints
from unbraid.training.budget import minimums_for
from unbraid.training.checkpoints import Entry
from unbraid.training.devices import Processes, is_lost_peer, run_in_threads
from unbraid.training.monitor import Monitor

MILESTONE = "styles-and-policies"  # This checkpoint replaces those of the stages before it.
LIBRARIES = ("unbraid", "jax", "equinox", "optax", "numpy", "scikit-learn")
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

        run, data = train_run(plan, job, data, checkpoint, monitor, assesses=bool(output))
        run.path = output.folder if output else None
        run.data = None if data.peers else data  # A shard is unusable once its peers have exited.
        run.records = monitor.records

        # The trained run is saved even if evaluating it or drawing its report fails.
        files = {**(extra_files or {}), REPORT_FILE: NO_REPORT}
        errors: list[Exception] = []
        with _defer_errors(errors):
            if output:
                # Estimates take long, but the last record promises them to whoever listens.
                listens = any(Processes().all_gather(bool(monitor.listeners)))
                assess_run(run, lambda: data, monitor, estimates=bool(plan.learner) and listens)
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


def train_run(
    plan: Plan,
    job: Job,
    data: Trajectories,
    checkpoint: Checkpoint | None,
    monitor: Monitor,
    assesses: bool = False,
) -> tuple[Run, Trajectories]:
    """Returns the trained run, and the data with any images encoded.

    If the run is to be assessed, that work is done beside the training, on another core.
    """
    # With separate random streams, `cluster` followed by `fit` gives the same run as one `fit`.
    streams = np.random.default_rng(plan.seed).spawn(7)
    clustering_rng, learning_rng, _, _, encoder_rng, selector_rng, choice_rng = streams
    # Two jobs at once could exceed the memory budget of a log that streams.
    parallel, search = not data.store.mapped, None
    ahead = partial(_ahead_of_time, assesses and parallel and Processes().count == 1)
    if run := _load_milestone(monitor):
        data = _with_image_states(data, run.styles.clones[0].normaliser, monitor)
    else:
        if isinstance(styles := plan.styles, Styles) and clones_fit(styles, data):
            data = _with_image_states(data, styles.clones[0].normaliser, monitor)
        else:
            if plan.encoder:
                encoder = plan.encoder.train(data, encoder_rng, monitor)
                data = _with_image_states(data, encoder, monitor)
            by_episode = not isinstance(plan.styles, Styles) and plan.method.name != Switching.name
            styles, search = run_in_threads(
                partial(_find_styles, plan, data, clustering_rng, monitor),
                ahead(partial(_search_again, data, plan.seed) if by_episode else lambda: None),
            )
        run = _make_run(plan, job, data, styles, LearnedPolicies(), None)
        _save_milestone(run, checkpoint, monitor)
    assessed = copy(run)
    assess = ahead(partial(assess_styles, assessed, data, Monitor(), search))
    if plan.learner and not run.improved:
        monitor.note(f"\n{styles_table(run).as_text()}\n")
        pieces = run.styles.segmented(data)

        def select() -> StyleSelector | None:
            return fit_style_selector(*pieces, selector_rng) if data.has_rewards else None

        learn = partial(_learn, plan, data, pieces, (choice_rng, learning_rng), monitor)
        (learner, learned), selector, _ = run_in_threads(learn, select, assess, parallel=parallel)
        run = _make_run(replace(plan, learner=learner), job, data, run.styles, learned, selector)
        _save_milestone(run, checkpoint, monitor)
    else:
        assess()
    if assessed.manifest.assessment:
        run.manifest = structs.replace(run.manifest, assessment=assessed.manifest.assessment)
        run.novelty_models, run.reference = assessed.novelty_models, assessed.reference
        assess_policies(run, data)
    return run, data


def _ahead_of_time(wanted: bool, work: Callable[[], Any]) -> Callable[[], Any]:
    """Work that fails here is done again after the run is trained, and then reports its error."""

    def attempt() -> Any:
        with suppress(Exception):
            return work() if wanted else None

    return attempt


def _search_again(data: Trajectories, seed: int) -> SecondSearch:
    search = SecondSearch.of(data, seed)
    import_module("unbraid.report.page")  # Matplotlib loads while the first search finishes.
    return search


def _learn(
    plan: Plan,
    data: Trajectories,
    pieces: tuple[Trajectories, Styles],
    rngs: tuple[np.random.Generator, np.random.Generator],
    monitor: Monitor,
) -> tuple[Learner, LearnedPolicies]:
    learner, (choice_rng, learning_rng) = plan.learner, rngs
    if plan.undecided:
        kind, note = choose_policy(pieces[0], pieces[1].labels, choice_rng)
        monitor.note(note)
        learner = structs.replace(plan.undecided, policy=kind).with_defaults(data)
    assert learner
    return learner, learner.learn(*pieces, learning_rng, monitor)


def _find_styles(
    plan: Plan, data: Trajectories, rng: np.random.Generator, monitor: Monitor
) -> Styles:
    if isinstance(plan.styles, Styles):
        return refit_clones(plan.styles, data, rng, monitor)
    if isinstance(plan.styles, GivenLabels):
        assert isinstance(plan.method, EM)
        styles = styles_from_labels(data, plan.styles.labels, plan.method, rng, monitor)
        return replace(styles, names=plan.styles.names)
    if plan.hidden is None:
        return plan.method.find(data, plan.styles, rng, monitor)
    shown = data.replace(action_known=data.action_known & ~data.per_step(plan.hidden))
    return with_labelled(plan.method.find(shown, plan.styles, rng, monitor), data, plan.hidden)


def _with_image_states(data: Trajectories, encoder: Normaliser, monitor: Monitor) -> Trajectories:
    if not data.observation_space.images:
        return data
    with monitor.progress("encoding images", data.steps) as advance:
        return encode_images(data, encoder, advance)


def _save_milestone(run: Run, checkpoint: Checkpoint | None, monitor: Monitor) -> None:
    if checkpoint:
        state = {"manifest": to_builtins(run.manifest), "records": monitor.records}
        weights = np.frombuffer(encode_weights(run), np.uint8)
        checkpoints.save_entry(MILESTONE, Entry(state, [weights]))
        checkpoint.keep_only(MILESTONE)


def _load_milestone(monitor: Monitor) -> Run | None:
    if not (entry := checkpoints.load_entry(MILESTONE)):
        return None
    run = Run.from_weights(entry.arrays[0].tobytes(), convert(entry.metadata["manifest"], Manifest))
    for record in entry.metadata["records"]:
        monitor.record(**record)
    return run


@contextmanager
def _defer_errors(errors: list[Exception]) -> Iterator[None]:
    """Collects an error instead of raising it, unless `--resume` could recover from it."""
    try:
        yield
    except Exception as error:
        if is_lost_peer(error) or isinstance(error, StorageError):
            raise
        errors.append(error)


def _make_run(
    plan: Plan,
    job: Job,
    data: Trajectories,
    styles: Styles,
    learned: LearnedPolicies,
    selector: StyleSelector | None,
) -> Run:
    styles = replace(styles, groups=data.groups, options=data.options)
    pieces, piece_styles = styles.segmented(data)
    returns = episode_returns(pieces, piece_styles.labels) if data.has_rewards else None
    best, ranking = rank_styles(pieces, piece_styles)

    def style_record(style: int) -> StyleRecord:
        members = piece_styles.labels == style
        return StyleRecord(
            episodes=int((styles.labels == style).sum()),
            segments=int(members.sum()) if styles.timeline else None,
            steps=int(pieces.lengths[members].sum()),
            mean_return=None if returns is None else float(returns[members].mean()),
            mean_confidence=float(piece_styles.posterior[members, style].mean()),
            clone=styles.clones[style].network.description(),
            policy=learned.policies[style].network.description() if learned.policies else None,
        )

    manifest = Manifest(
        format=manifests.FORMAT,
        format_version=manifests.FORMAT_VERSION,
        libraries={"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        seed=plan.seed,
        data=DataRecord(
            data.sources,
            data.fingerprint,
            data.episodes,
            data.steps,
            (*data.notes,),
            data.options,
            data.roles,
            data.mask_width,
            data.action_names,
            data.engine,
        ),
        observation_space=data.observation_space,
        action_space=data.action_space,
        method=Algorithm(styles.method, styles.settings),
        e_step=styles.e_step,
        held_out_gain=styles.held_out_gain,
        learner=Algorithm(plan.learner.name, to_builtins(plan.learner)) if plan.learner else None,
        styles=tuple(map(style_record, range(styles.count))),
        best=best,
        ranking=ranking,
        switching=styles.timeline is not None,
        actor=learned.actor.network.description() if learned.actor else None,
        job=job,
        selector=selector.hysteresis if selector else None,
        splits=tuple(map(_json_safe, styles.tree.splits)) if styles.tree else None,
        groups=GroupRecord(styles.groups.column, styles.groups.names) if styles.groups else None,
        names=styles.names,
    )
    return Run(manifest, styles, learned.policies, learned.actor, selector)


def _json_safe(split: Split) -> Split:
    # The separation is infinite if a style's episodes do not vary, and JSON has no infinity.
    return structs.replace(
        split,
        p_value=float(split.p_value),
        separation=float(np.nan_to_num(split.separation)),
        supported=bool(split.supported),
    )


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
