"""Carrying out a plan: cluster, learn, evaluate, and write the run."""

import platform
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

import numpy as np
from msgspec import structs, to_builtins

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, TrainingError
from unbraid.learners.best import best_style
from unbraid.learners.learner import Learned
from unbraid.plan import Plan
from unbraid.run import Run
from unbraid.storage import episodes, records, weights
from unbraid.storage import manifest as manifests
from unbraid.storage.folder import claim, write_files
from unbraid.storage.manifest import Algorithm, DataRecord, Manifest, StyleRecord
from unbraid.training.monitor import Monitor
from unbraid.uses.judging import judge
from unbraid.uses.reporting import REPORT, page_of

LIBRARIES = ("unbraid", "jax", "equinox", "optax", "numpy", "scikit-learn")
NO_REPORT = b"<!doctype html><title>No report</title><p>Make it with <code>unbraid report</code>."


def carry_out(
    plan: Plan,
    data: Trajectories,
    out: Path | None,
    overwrite: bool,
    monitor: Monitor,
    rollouts: Sequence[tuple[int, bool]] = ((20, False),),
    extra_files: Mapping[str, bytes] | None = None,
) -> Run:
    """`rollouts` are the evaluations in `plan.env`: how many episodes, and whether to sample."""
    if plan.env:
        from unbraid.evaluation.environments import try_out
        from unbraid.evaluation.rollouts import evaluate

        try_out(plan.env, data.observation_space, data.action_space)
    with claim(out, overwrite) if out else nullcontext():
        for note in (*data.notes, *plan.notes):
            monitor.note(note)
        # A stream each, so that `cluster` and then `fit` on its styles equals one `fit`.
        clustering_rng, learning_rng = np.random.default_rng(plan.seed).spawn(2)
        styles = plan.styles
        if not isinstance(styles, Styles):
            styles = plan.method.find(data, styles, clustering_rng, monitor)
        learned = Learned()
        if plan.learner:
            learned = plan.learner.learn(data, styles, learning_rng, monitor)
        manifest = _manifest(plan, data, styles, learned)
        run = Run(manifest, styles, learned.policies, learned.actor, (), out)
        run.data, run.records = data, monitor.records
        files = dict(extra_files or {})
        try:
            if out:
                judge(run, lambda: data, monitor, estimates=plan.learner is not None)
            for count, sample in rollouts if plan.env else ():
                played = evaluate(
                    run.policies, str(plan.env), count, sample, plan.seed, monitor, run.actor
                )
                evaluations = (*run.manifest.evaluations, played)
                run.manifest = structs.replace(run.manifest, evaluations=evaluations)
        except (InputError, TrainingError) as error:
            saved = f" The run is saved in {out}; use unbraid evaluate." if out else ""
            raise type(error)(f"{error}{saved}") from None
        finally:
            # Nothing that fails after the training may cost it.
            if out:
                files[REPORT] = NO_REPORT
                try:
                    if run.manifest.assessment:
                        env = plan.env if run.manifest.evaluations else None
                        files[REPORT] = page_of(run, data, run.manifest.evaluations, env, monitor)
                finally:
                    write_files(out, files | _files(run, learned, data, monitor))
    return run


def _manifest(plan: Plan, data: Trajectories, styles: Styles, learned: Learned) -> Manifest:
    def record(style: int) -> StyleRecord:
        own = styles.labels == style
        return StyleRecord(
            episodes=int(own.sum()),
            steps=int(data.lengths[own].sum()),
            mean_return=None if data.returns is None else float(data.returns[own].mean()),
            mean_confidence=float(styles.posterior[own, style].mean()),
            clone=styles.clones[style].description(),
            policy=learned.policies[style].description() if learned.policies else None,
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
            None if data.masks is None else data.masks.shape[1],
            data.action_names,
        ),
        observation_space=data.observation_space,
        action_space=data.action_space,
        method=Algorithm(styles.method, styles.settings),
        weighing=styles.weighing,
        held_out_gain=styles.held_out_gain,
        learner=Algorithm(plan.learner.name, to_builtins(plan.learner)) if plan.learner else None,
        styles=tuple(map(record, range(styles.count))),
        best=best_style(data, styles),
        actor=learned.actor.description() if learned.actor else None,
    )


def _files(run: Run, learned: Learned, data: Trajectories, monitor: Monitor) -> dict[str, bytes]:
    tensors = weights.encode_weights(run.styles, learned.policies, learned.actor, run.norms)
    run.manifest = structs.replace(run.manifest, weights_sha256=weights.checksum(tensors))
    return {
        episodes.NAME: episodes.episodes_csv(data, run.styles.posterior),
        records.NAME: records.encode_records(monitor.records),
        weights.NAME: tensors,
        manifests.NAME: manifests.encode_manifest(run.manifest),
    }
