"""The training part of a job: find the styles, train the policies, and build the run."""

import platform
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
from msgspec import convert, structs, to_builtins

from unbraid.api.assessing import adopt_assessment, assess_styles
from unbraid.api.plan import Plan
from unbraid.api.reuse import clones_fit, refit_clones
from unbraid.api.run import Run
from unbraid.clustering.em import EM, styles_from_labels
from unbraid.clustering.labelling import with_labelled
from unbraid.clustering.styles import Split, Styles
from unbraid.clustering.switching.method import Switching
from unbraid.data.image_encoder import encode_images
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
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
from unbraid.storage.manifest import Algorithm, DataRecord, GroupRecord, Job, Manifest, StyleRecord
from unbraid.storage.results import encode_weights
from unbraid.training import checkpoints
from unbraid.training.checkpoints import Entry
from unbraid.training.devices import Processes, run_in_threads
from unbraid.training.monitor import Monitor

MILESTONE = "styles-and-policies"  # This checkpoint replaces those of the stages before it.
LIBRARIES = ("unbraid", "jax", "equinox", "optax", "numpy", "scikit-learn")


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
    parallel = not data.store.mapped
    assesses, search = assesses and parallel and Processes().count == 1, None
    if run := _load_milestone(monitor):
        data = _with_image_states(data, run.styles.clones[0].normaliser, monitor)
    else:
        if isinstance(styles := plan.styles, Styles) and clones_fit(styles, data):
            data = _with_image_states(data, styles.clones[0].normaliser, monitor)
        else:
            if plan.encoder:
                encoder = plan.encoder.train(data, encoder_rng, monitor)
                data = _with_image_states(data, encoder, monitor)
            find = partial(_find_styles, plan, data, clustering_rng, monitor)
            searches = plan.styles is None or (isinstance(plan.styles, int) and plan.styles > 1)
            if assesses and searches and plan.method.name != Switching.name:
                styles, search = run_in_threads(find, partial(_try, _search_again, data, plan.seed))
            else:
                styles = find()
        run = _make_run(plan, job, data, styles, LearnedPolicies(), None)
        _save_milestone(run, checkpoint, monitor)
    assessed, learns = copy(run), bool(plan.learner) and not run.improved
    progress = Monitor(None if learns else monitor.console)
    jobs = [partial(_try, assess_styles, assessed, data, progress, search)] * assesses
    if learns:
        monitor.note(f"\n{styles_table(run).as_text()}\n")
        pieces = run.styles.segmented(data)
        jobs += [partial(fit_style_selector, *pieces, selector_rng)] * data.has_rewards
        learn = partial(_learn, plan, data, pieces, (choice_rng, learning_rng), monitor)
        (learner, learned), *others = run_in_threads(learn, *jobs, parallel=parallel)
        selector = others[-1] if data.has_rewards else None
        run = _make_run(replace(plan, learner=learner), job, data, run.styles, learned, selector)
        _save_milestone(run, checkpoint, monitor)
    else:
        run_in_threads(*jobs)
    _try(adopt_assessment, run, assessed, data)
    return run, data


def _try(work: Callable[..., Any], *arguments: Any) -> Any:
    """An assessment that fails here is made again once the run is safe, and then reports why."""
    with suppress(Exception):
        return work(*arguments)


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
    learned = learner.learn(*pieces, learning_rng, monitor)
    return learned.settings or learner, learned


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
