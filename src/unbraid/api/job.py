"""Carrying out a plan: cluster, learn, evaluate, and write the run."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version

import numpy as np
from msgspec import convert, structs, to_builtins

from unbraid.api.assess import assess_run
from unbraid.api.given_styles import cloned_again, is_read_alike, labelled_styles
from unbraid.api.plan import Plan
from unbraid.api.report import REPORT, page_of
from unbraid.api.resuming import Output, job_of, lock_run
from unbraid.api.run import Run, load
from unbraid.clustering.em import EM
from unbraid.clustering.styles import Styles
from unbraid.clustering.tree import Split
from unbraid.data.image_states import encode_images
from unbraid.data.normaliser import Normaliser
from unbraid.data.sharding import sharded
from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, StorageError, TrainingError
from unbraid.io.given_labels import GivenLabels
from unbraid.learners.base import LearnedPolicies
from unbraid.learners.best_style import best_style, episode_returns
from unbraid.learners.style_selector import fit_style_selector
from unbraid.policy.style_selector import StyleSelector
from unbraid.storage import manifest as manifests
from unbraid.storage import records, weights
from unbraid.storage.checkpoint import Checkpoint
from unbraid.storage.folder import write_files
from unbraid.storage.manifest import Algorithm, DataRecord, GroupRecord, Job, Manifest, StyleRecord
from unbraid.storage.tables import outdated_tables, tables_of
from unbraid.training import checkpoints
from unbraid.training.checkpoints import Entry
from unbraid.training.devices import Processes, is_lost_peer
from unbraid.training.monitor import Monitor

MILESTONE = "styles-and-policies"  # In the journal, in place of the stages that led to them.
LIBRARIES = ("unbraid", "jax", "equinox", "optax", "numpy", "scikit-learn")
NO_REPORT = b"<!doctype html><title>No report</title><p>Make it with <code>unbraid report</code>."


def execute(
    plan: Plan,
    data: Trajectories,
    output: Output | None,
    monitor: Monitor,
    rollouts: Sequence[tuple[int, bool]] = ((20, False),),
    extra_files: Mapping[str, bytes] | None = None,
) -> Run:
    """`rollouts` are the evaluations in `plan.env`: how many episodes, and whether to sample."""
    if plan.env:
        from unbraid.evaluation.environments import try_out
        from unbraid.evaluation.rollouts import evaluate

        try_out(plan.env, data.observation_space, data.action_space)
    data = data.replace(groups=plan.groups)
    job, processes = job_of(plan, data), Processes()
    with lock_run(output, plan, job, data.store, monitor) as hold:
        if hold.finished:
            assert output
            return load(output.folder)
        for note in (*data.notes, *plan.notes):
            monitor.note(note)
        data = data.replace(budget=hold.memory)
        if data.store.mapped:
            monitor.note(f"The logs stream from disk, within {data.budget / 1e9:.3g} GB of memory.")
        if processes.count > 1 and data.peers is None:
            data = sharded(data, processes, ArrayStore(hold.memory))
        run, data = _trained(plan, data, job, hold.checkpoint, monitor)
        run.path = output.folder if output else None
        # A share is of no use once the other processes have gone their ways.
        run.data, run.records = None if data.peers else data, monitor.records

        files, fault = {**(extra_files or {}), REPORT: NO_REPORT}, None
        try:
            if output:
                assess_run(run, lambda: data, monitor, estimates=plan.learner is not None)
            for count, sample in rollouts if plan.env else ():
                played = evaluate(
                    run.policies, str(plan.env), count, sample, plan.seed, monitor, run.actor
                )
                evaluations = (*run.manifest.evaluations, played)
                run.manifest = structs.replace(run.manifest, evaluations=evaluations)
        except Exception as error:
            fault = _survivable(error)
        try:
            if output and run.manifest.assessment:
                env = plan.env if run.manifest.evaluations and hold.checkpoint else None
                files[REPORT] = page_of(run, data, run.manifest.evaluations, env, monitor)
        except Exception as error:
            fault = _survivable(error)
        try:
            monitor.record("result", **_results(run.manifest))
        except Exception as error:
            fault = _survivable(error)
        if hold.checkpoint:
            outdated = outdated_tables(hold.checkpoint.run, run.styles)
            write_files(hold.checkpoint.run, files | _files(run, data, monitor), outdated)
    if isinstance(fault, InputError | TrainingError):
        saved = f" The run is saved in {run.path}; use unbraid evaluate." if output else ""
        raise type(fault)(f"{fault}{saved}") from None
    if fault:
        raise fault
    return run


def _results(manifest: Manifest) -> dict[str, float]:
    results = {"styles": len(manifest.styles), "held_out_gain": manifest.held_out_gain}
    estimates = manifest.assessment and manifest.assessment.estimates
    for style, each in enumerate(estimates.policies if estimates else ()):
        results[f"estimated_return_{style}"] = each.mean_return
    for style, score in enumerate(manifest.evaluations[0].styles if manifest.evaluations else ()):
        results[f"played_return_{style}"] = score.mean_return
    return results


def _survivable(error: Exception) -> Exception:
    """Nothing that fails after the training may cost it. What a resumed run can mend is raised."""
    if is_lost_peer(error) or isinstance(error, StorageError):
        raise error
    return error


def _trained(
    plan: Plan, data: Trajectories, job: Job, checkpoint: Checkpoint | None, monitor: Monitor
) -> tuple[Run, Trajectories]:
    """And the data, with the states that the styles' encoder makes of any images."""
    # A stream each, so that `cluster` and then `fit` on its styles equals one `fit`.
    streams = np.random.default_rng(plan.seed).spawn(6)
    clustering_rng, learning_rng, _, _, seeing_rng, choosing_rng = streams

    def seen(normaliser: Normaliser) -> Trajectories:
        if not data.observation_space.images:
            return data
        with monitor.progress("encoding images", data.steps) as advance:
            return encode_images(data, normaliser, advance)

    def reached(
        styles: Styles, learned: LearnedPolicies, selector: StyleSelector | None = None
    ) -> Run:
        styles = replace(styles, groups=data.groups, options=data.options)
        manifest = _manifest(plan, data, styles, learned)
        manifest = structs.replace(manifest, job=job, selector=selector and selector.hysteresis)
        run = Run(manifest, styles, learned.policies, learned.actor, selector)
        if checkpoint:
            facts = {"manifest": to_builtins(manifest), "records": monitor.records}
            checkpoints.save_entry(
                MILESTONE, Entry(facts, [np.frombuffer(_tensors(run), np.uint8)])
            )
            checkpoint.keep_only(MILESTONE)
        return run

    if entry := checkpoints.load_entry(MILESTONE):
        manifest = convert(entry.facts["manifest"], Manifest)
        run = Run(manifest, *weights.decode_weights(entry.arrays[0].tobytes(), manifest))
        for record in entry.facts["records"]:
            monitor.record(**record)
        data = seen(run.styles.clones[0].normaliser)
    elif isinstance(plan.styles, Styles) and is_read_alike(plan.styles, data):
        data = seen(plan.styles.clones[0].normaliser)
        run = reached(plan.styles, LearnedPolicies())
    else:
        if plan.encoder:
            data = seen(plan.encoder.trained(data, seeing_rng, monitor))
        run = reached(_styles(plan, data, clustering_rng, monitor), LearnedPolicies())
    if plan.learner and not run.manifest.styles[0].policy:
        pieces = run.styles.segmented(data)
        learned = plan.learner.learn(*pieces, learning_rng, monitor)
        selector = fit_style_selector(*pieces, choosing_rng, monitor) if data.has_rewards else None
        run = reached(run.styles, learned, selector)
    return run, data


def _styles(plan: Plan, data: Trajectories, rng: np.random.Generator, monitor: Monitor) -> Styles:
    if isinstance(plan.styles, Styles):
        return cloned_again(plan.styles, data, rng, monitor)
    if isinstance(plan.styles, GivenLabels):
        assert isinstance(plan.method, EM)
        return labelled_styles(plan.styles, data, plan.method, rng, monitor)
    return plan.method.find(data, plan.styles, rng, monitor)


def _manifest(plan: Plan, data: Trajectories, styles: Styles, learned: LearnedPolicies) -> Manifest:
    pieces, of_pieces = styles.segmented(data)
    returns = episode_returns(pieces, of_pieces.labels) if data.has_rewards else None

    def record(style: int) -> StyleRecord:
        own = of_pieces.labels == style
        return StyleRecord(
            episodes=int((styles.labels == style).sum()),
            segments=int(own.sum()) if styles.timeline else None,
            steps=int(pieces.lengths[own].sum()),
            mean_return=None if returns is None else float(returns[own].mean()),
            mean_confidence=float(of_pieces.posterior[own, style].mean()),
            clone=styles.clones[style].network.description(),
            policy=learned.policies[style].network.description() if learned.policies else None,
        )

    return Manifest(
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
        styles=tuple(map(record, range(styles.count))),
        best=best_style(pieces, of_pieces),
        switching=styles.timeline is not None,
        actor=learned.actor.network.description() if learned.actor else None,
        splits=tuple(map(_storable, styles.tree.splits)) if styles.tree else None,
        groups=GroupRecord(styles.groups.column, styles.groups.names) if styles.groups else None,
        names=styles.names,
    )


def _storable(split: Split) -> Split:
    """JSON has no infinity, which is the separation of styles whose members do not vary."""
    return structs.replace(
        split,
        p_value=float(split.p_value),
        separation=float(np.nan_to_num(split.separation)),
        supported=bool(split.supported),
    )


def _tensors(run: Run) -> bytes:
    return weights.encode_weights(
        run.styles, run.improved, run.actor, run.selector, run.novelty_models
    )


def _files(run: Run, data: Trajectories, monitor: Monitor) -> dict[str, bytes]:
    tensors = _tensors(run)
    run.manifest = structs.replace(run.manifest, weights_sha256=weights.checksum(tensors))
    return {
        **tables_of(run.styles, data),
        records.NAME: records.encode_records(monitor.records),
        weights.NAME: tensors,
        manifests.NAME: manifests.encode_manifest(run.manifest),
    }
