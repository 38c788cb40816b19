"""A job's hold on its folder: starting, going on from a checkpoint, or finding it finished."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from unbraid.api.plan import Plan
from unbraid.clustering.styles import Styles
from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, StorageError, TrainingError, abridged, naming
from unbraid.io.given_labels import GivenLabels
from unbraid.storage.checkpoint import Checkpoint, Header
from unbraid.storage.dashboards import checked_dashboards, dashboards, remove_events
from unbraid.storage.folder import claim, require_free
from unbraid.storage.manifest import SEED_FOLDER, Job, Manifest, holds_run, read_manifest
from unbraid.training import checkpoints, signals
from unbraid.training.devices import Processes
from unbraid.training.monitor import Monitor

# Keys of a job's settings, which no learner's own can have.
GROUP, STYLES_BY = "--group", "--styles-by"
GO_ON = "The last checkpoint is kept: run the same command with --resume."


@dataclass(frozen=True)
class Output:
    folder: Path
    overwrite: bool = False
    resume: bool = False
    dashboards: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("Give --resume or --overwrite, not both.")

    @classmethod
    def of(cls, out: Any, overwrite: bool, resume: bool, log: Any = None) -> "Output | None":
        if (resume or log) and out is None:
            raise InputError(f"{'resume' if resume else 'log'} needs out, the folder of the run.")
        if out is None:
            return None
        return cls(Path(out).expanduser(), overwrite, resume, checked_dashboards(log))

    def of_seeds(self, seeds: Sequence[int]) -> list["Output"]:
        """A folder within for each. All are checked before any is begun."""
        if holds_run(self.folder) or Checkpoint(self.folder).folder.is_dir():
            raise InputError(
                f"{self.folder} is one run, and --seeds needs a folder for several. Choose another "
                "--out."
            )
        outputs = [replace(self, folder=self.folder / f"{SEED_FOLDER}{seed}") for seed in seeds]
        for each in outputs if Processes().index == 0 else ():
            require_free(each.folder, self.overwrite or self.resume)
        return outputs


class RunLock(NamedTuple):
    memory: int
    finished: bool = False
    checkpoint: Checkpoint | None = None  # In the one process that writes.


class _Decision(Struct):
    job: Job
    memory: int
    finished: bool = False
    fault: str = ""


def job_of(plan: Plan, data: Trajectories) -> Job:
    settings: dict[str, Any] = {"seed": plan.seed, "env": plan.env, "styles": plan.styles}
    if isinstance(plan.styles, Styles):
        posterior = (plan.styles.timeline or plan.styles).posterior
        settings["styles"] = f"given ({_digest(posterior.tobytes())})"
    else:
        settings |= {"method": plan.method.name} | _fields(plan.method, f"{plan.method.name}.")
    settings |= _fields(plan.encoder, "encoder.")
    if isinstance(plan.styles, GivenLabels):
        labels = msgspec.json.encode([plan.styles.names, plan.styles.labels.tolist()])
        settings |= {"styles": None, STYLES_BY: f"labels ({_digest(labels)})"}
    if groups := plan.groups:
        members = msgspec.json.encode([groups.names, groups.of_episodes.tolist()])
        settings[GROUP] = f"{groups.column} ({_digest(members)})"
    settings |= {"learner": plan.learner and plan.learner.name} | _fields(plan.learner)
    return Job(data.fingerprint, _spaces(data), msgspec.json.decode(msgspec.json.encode(settings)))


@contextmanager
def lock_run(
    output: Output | None, plan: Plan, job: Job, store: ArrayStore, monitor: Monitor
) -> Iterator[RunLock]:
    """The checkpoint outlasts whatever cuts the job short, unless the job itself is at fault."""
    processes, checkpoint = Processes(), None
    with ExitStack() as stack:
        decision = _Decision(job, store.budget)
        if output and processes.index == 0:
            try:
                decision = _decided(output, plan, decision, store.given, stack, monitor)
                checkpoint = None if decision.finished else Checkpoint(output.folder)
            except InputError as error:
                decision.fault = str(error)
        told = processes.broadcast(msgspec.json.encode(decision))
        decision = msgspec.json.decode(told, type=_Decision)
        if decision.fault:
            raise InputError(decision.fault)
        stack.enter_context(checkpoints.saving_to(checkpoint))
        if output:
            stack.enter_context(signals.stoppable())
        try:
            if any(processes.each(decision.job != job)):
                raise TrainingError("The processes were given different logs or settings.")
            if output and checkpoint and output.dashboards:
                shown = dashboards(output.dashboards, output.folder, job.settings)
                monitor.listeners.append(stack.enter_context(shown))
            yield RunLock(decision.memory, decision.finished, checkpoint)
        except StorageError as error:
            raise StorageError(f"{error} {GO_ON}") from None
        except (InputError, TrainingError):
            if checkpoint and not (output and output.resume):
                checkpoint.remove()
            raise
        except (KeyboardInterrupt, SystemExit):
            if checkpoint:
                monitor.note(f"Stopped. {GO_ON}")
            raise
        if checkpoint:
            checkpoint.remove()
            if output and output.overwrite and "tensorboard" not in output.dashboards:
                remove_events(output.folder)


def _decided(
    output: Output, plan: Plan, wish: _Decision, budgeted: bool, stack: ExitStack, monitor: Monitor
) -> _Decision:
    folder, checkpoint = output.folder, Checkpoint(output.folder)

    def is_finished() -> bool:
        if not (output.resume and holds_run(folder) and checkpoint.header() is None):
            return False
        with naming(folder):
            manifest = read_manifest(folder)
        _require_same(folder, manifest.job or _older_job(manifest, wish.job), wish.job, plan)
        monitor.note(f"{folder} is finished already.")
        return True

    # First without the lock, which would touch the folder.
    if is_finished():
        return _Decision(wish.job, wish.memory, finished=True)
    stack.enter_context(claim(folder, output.overwrite or output.resume))
    if output.resume and (header := checkpoint.header()):
        _require_same(folder, header.job, wish.job, plan)
        monitor.note(f"Resuming {folder}.")
        if budgeted and wish.memory < header.memory:
            monitor.note("With less memory than before, a large log is drawn from differently.")
            return wish
        return _Decision(wish.job, header.memory)
    if not (finished := is_finished()):
        try:
            checkpoint.begin(Header(wish.job, wish.memory))
        except StorageError:
            checkpoint.remove()
            raise
    return _Decision(wish.job, wish.memory, finished)


def _older_job(manifest: Manifest, wanted: Job) -> Job:
    """Before format version 4, a run kept what its settings came to, and not what was asked."""
    method, learner = manifest.method, manifest.learner
    kept = {f"{method.name}.{key}": value for key, value in method.settings.items()}
    kept |= {"method": method.name, "seed": manifest.seed, "learner": learner and learner.name}
    kept |= (learner.settings if learner else {}) | {GROUP: None, STYLES_BY: None}
    if isinstance(wanted.settings["styles"], int):
        kept["styles"] = len(manifest.styles)
    asked = {k: kept[k] for k, v in wanted.settings.items() if k in kept and v is not None}
    return Job(manifest.data.fingerprint, _spaces(manifest), wanted.settings | asked)


def _require_same(folder: Path, kept: Job, wanted: Job, plan: Plan) -> None:
    remedy = "Give what it was started with, or start again with --overwrite."
    if (kept.fingerprint, kept.spaces) != (wanted.fingerprint, wanted.spaces):
        raise InputError(
            f"{folder} cannot be resumed: the data has changed, or is read with other options. "
            f"{remedy}"
        )
    changes = [
        f"{plan.renamed.get(key, key)} was {kept.settings.get(key)}, "
        f"and is now {wanted.settings.get(key)}"
        for key in kept.settings | wanted.settings
        if kept.settings.get(key) != wanted.settings.get(key)
    ]
    if changes:
        raise InputError(
            f"{folder} was started with other settings: {abridged(changes, '; ', 3)}. {remedy}"
        )


def _spaces(owner: Trajectories | Manifest) -> str:
    return _digest(msgspec.json.encode([owner.observation_space, owner.action_space]))


def _fields(settings: Struct | None, prefix: str = "") -> dict[str, Any]:
    fields = () if settings is None else msgspec.structs.fields(settings)
    return {prefix + each.encode_name: getattr(settings, each.name) for each in fields}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
