"""Locking a job's folder, and deciding whether to start, to resume, or to load a finished run."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct, json, structs

from unbraid.api.plan import Plan
from unbraid.api.settings import rename_keys
from unbraid.clustering.styles import Styles
from unbraid.data.stores.array_store import ArrayStore
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, StorageError, TrainingError, abridged
from unbraid.io.given_labels import GivenLabels
from unbraid.learners.bc import BC
from unbraid.learners.lower_bound.learner import LowerBound
from unbraid.storage.checkpoint import Checkpoint, Header
from unbraid.storage.damage import holds_damaged_run
from unbraid.storage.folder import ANOTHER_OUT, REPLACE_IT, lock_folder, require_free, writing_to
from unbraid.storage.manifest import MANIFEST_FILE, SEED_FOLDER, Job, Manifest, holds_run
from unbraid.storage.metrics import open_dashboards, parse_dashboards, remove_events
from unbraid.storage.results import Results
from unbraid.training import checkpoints, signals
from unbraid.training.budget import USUAL_BATCH_SIZE
from unbraid.training.devices import Processes
from unbraid.training.monitor import Monitor

# These are keys of a job's settings. The dashes keep them distinct from any learner's keys.
GROUP, STYLES_BY = "--group", "--styles-by"
HOW_TO_RESUME = "The last checkpoint is kept: run the same command with --resume."

DEFAULTS = 1  # Raise this when a learner's default changes, and list its former value.
FORMER_DEFAULTS = {"hidden": [192] * 3, "learning_rate": 0.002, "form": "anchored", "alpha": 0.05}
FORMER_DEFAULTS |= {"penalty": 0.1, "max_residual": 0.5, "residual_penalty": 2.0}


@dataclass(frozen=True)
class Output:
    folder: Path
    overwrite: bool = False
    resume: bool = False
    dashboards: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("Give --resume or --overwrite, not both.")
        with writing_to(self.folder, ANOTHER_OUT):
            self.folder.exists()  # An impossible path is refused before the logs are read.

    @classmethod
    def of(cls, out: Any, overwrite: bool, resume: bool, log: Any = None) -> "Output | None":
        if (resume or log) and out is None:
            raise InputError(f"{'resume' if resume else 'log'} needs out, the folder of the run.")
        if out is None:
            return None
        return cls(Path(out).expanduser(), overwrite, resume, parse_dashboards(log))

    def per_seed(self, seeds: Sequence[int]) -> list["Output"]:
        """Returns a subfolder for each seed. All are checked before any job starts."""
        folder = self.folder
        if holds_run(folder) or holds_damaged_run(folder) or Checkpoint(folder).folder.is_dir():
            raise InputError(
                f"{folder} is one run, and --seeds needs a folder for several. {ANOTHER_OUT}"
            )
        outputs = [replace(self, folder=folder / f"{SEED_FOLDER}{seed}") for seed in seeds]
        for output in outputs if Processes().index == 0 else ():
            require_free(output.folder, self.overwrite or self.resume)
        return outputs


class Start(Struct):
    """How a job starts. Process 0 decides this, and broadcasts it to the others."""

    job: Job
    memory: int
    finished: bool = False
    error: str = ""


def describe_job(plan: Plan, data: Trajectories) -> Job:
    settings: dict[str, Any] = {"seed": plan.seed, "env": plan.env, "styles": plan.styles}
    if isinstance(plan.styles, Styles):
        posterior = (plan.styles.timeline or plan.styles).posterior
        settings["styles"] = f"given ({_digest(posterior.tobytes())})"
    else:
        settings["method"] = plan.method.name
        settings |= _by_stored_name(plan.method, f"{plan.method.name}.")
    settings |= _by_stored_name(plan.encoder, "encoder.")
    if isinstance(plan.styles, GivenLabels):
        labels = json.encode([plan.styles.names, plan.styles.labels.tolist()])
        settings |= {"styles": None, STYLES_BY: f"labels ({_digest(labels)})"}
    if groups := plan.groups:
        members = json.encode([groups.names, groups.of_episodes.tolist()])
        settings[GROUP] = f"{groups.column} ({_digest(members)})"
    if data.options.left_out:
        settings["--episodes"] = list(data.options.left_out)
    settings |= {"learner": plan.learner and plan.learner.name} | _by_stored_name(plan.learner)
    return Job(data.fingerprint, _spaces_digest(data), json.decode(json.encode(settings)), DEFAULTS)


@contextmanager
def lock_run(
    output: Output | None, plan: Plan, job: Job, store: ArrayStore, monitor: Monitor
) -> Iterator[tuple[Start, Checkpoint | None]]:
    """Locks the folder. Only the process that writes the run receives a checkpoint.

    Bad input or a non-finite loss removes the checkpoint, unless the job was given `--resume`.
    A job that stops before any stage is saved leaves nothing behind.
    """
    processes, checkpoint = Processes(), None
    with ExitStack() as stack:
        start = Start(job, store.budget)
        if output:
            stack.enter_context(signals.stoppable())
        if output and processes.index == 0:
            try:
                start = _start_or_resume(output, plan, start, store.given, stack, monitor)
                checkpoint = None if start.finished else Checkpoint(output.folder)
            except InputError as error:
                start.error = str(error)
        start = json.decode(processes.broadcast(json.encode(start)), type=Start)
        if start.error:
            raise InputError(start.error)
        stack.enter_context(checkpoints.saving_to(checkpoint))
        try:
            if any(processes.all_gather(start.job != job)):
                raise TrainingError("The processes were given different logs or settings.")
            if output and checkpoint and output.dashboards:
                listener = open_dashboards(output.dashboards, output.folder, job.settings)
                monitor.listeners.append(stack.enter_context(listener))
            yield start, checkpoint
        except StorageError as error:
            if checkpoint and not checkpoint.discard_if_empty():
                raise StorageError(f"{error} {HOW_TO_RESUME}") from None
            raise
        except (InputError, TrainingError):
            if checkpoint and not (output and output.resume):
                checkpoint.remove()
            raise
        except (KeyboardInterrupt, SystemExit) as stop:
            if checkpoint and not checkpoint.discard_if_empty():
                stop.add_note(HOW_TO_RESUME)
                monitor.note(f"Stopped. {HOW_TO_RESUME}")
            raise
        if checkpoint:
            checkpoint.remove()
            if output and output.overwrite and "tensorboard" not in output.dashboards:
                remove_events(output.folder)


def _start_or_resume(
    output: Output, plan: Plan, new: Start, has_budget: bool, stack: ExitStack, monitor: Monitor
) -> Start:
    folder, checkpoint = output.folder, Checkpoint(output.folder)

    def is_finished() -> bool:
        if not output.resume or checkpoint.header():
            return False
        if holds_damaged_run(folder):
            raise InputError(f"{folder} holds a damaged run, which cannot be resumed. {REPLACE_IT}")
        if not holds_run(folder):
            return False
        manifest = Results.read(folder).manifest
        _require_same(folder, manifest.job or _legacy_job(manifest, new.job), new.job, plan)
        monitor.note(f"{folder} is finished already.")
        return True

    # Check before locking too, because locking writes to the folder.
    if is_finished():
        return Start(new.job, new.memory, finished=True)
    stack.enter_context(lock_folder(folder, output.overwrite or output.resume))
    if output.resume and (header := checkpoint.header()):
        _require_same(folder, header.job, new.job, plan)
        monitor.note(f"Resuming {folder}.")
        if has_budget and new.memory < header.memory:
            monitor.note("With less memory than before, a large log is sampled differently.")
            return new
        return Start(new.job, header.memory)
    if not (finished := is_finished()):
        stack.callback(_clear_if_unstarted, checkpoint)
        checkpoint.begin(Header(new.job, new.memory))
    return Start(new.job, new.memory, finished)


def _clear_if_unstarted(checkpoint: Checkpoint) -> None:
    if checkpoint.discard_if_empty() and not (checkpoint.run / MANIFEST_FILE).exists():
        with suppress(OSError):
            remove_events(checkpoint.run)
            (checkpoint.run / "tensorboard").rmdir()


def _legacy_job(manifest: Manifest, wanted: Job) -> Job:
    """Reconstructs the job of a run before format version 4, which stored only final settings."""
    method, learner = manifest.method, manifest.learner
    stored = {f"{method.name}.{key}": value for key, value in method.settings.items()}
    stored |= {"method": method.name, "seed": manifest.seed, "learner": learner and learner.name}
    stored |= (learner.settings if learner else {}) | {GROUP: None, STYLES_BY: None}
    if isinstance(wanted.settings["styles"], int):
        stored["styles"] = len(manifest.styles)
    asked = {key: stored[key] for key in stored if wanted.settings.get(key) is not None}
    return Job(manifest.data.fingerprint, _spaces_digest(manifest), wanted.settings | asked)


def _require_same(folder: Path, stored: Job, wanted: Job, plan: Plan) -> None:
    remedy = "Give what it was started with, or start again with --overwrite."
    if (stored.fingerprint, stored.spaces) != (wanted.fingerprint, wanted.spaces):
        raise InputError(
            f"{folder} cannot be resumed: the data has changed, or is read with other options "
            f"(a run of an earlier release may need --no-angles). {remedy}"
        )
    # Earlier releases stored a plugin's renamed fields under their attribute names.
    old, new = (rename_keys(job.settings, plan.renamed) for job in (stored, wanted))
    if "policy" not in old and new.get("policy") == "mlp":  # Earlier releases had no other kind.
        del new["policy"]
    excused = {key for key in plan.defaulted if _had_other_default(key, old.get(key), stored, plan)}
    changes = [
        f"{key} was {old.get(key)}, and is now {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key) and key not in excused
    ]
    if changes:
        raise InputError(
            f"{folder} was started with other settings: {abridged(changes, '; ', 3)}. {remedy}"
        )


def _had_other_default(key: str, value: Any, stored: Job, plan: Plan) -> bool:
    """Returns whether another device or an earlier release would have filled in `value`."""
    if not isinstance(plan.learner, BC | LowerBound):
        return False
    if key == "batch_size":
        return value in (USUAL_BATCH_SIZE, plan.learner.on_accelerator.get(key))
    derived = (
        "steps",
        "value_steps",
        *("discount", "n_step") * isinstance(plan.learner, LowerBound),
    )
    return stored.defaults != DEFAULTS and (key in derived or value == FORMER_DEFAULTS.get(key))


def _spaces_digest(owner: Trajectories | Manifest) -> str:
    return _digest(json.encode([owner.observation_space, owner.action_space]))


def _by_stored_name(settings: Struct | None, prefix: str = "") -> dict[str, Any]:
    fields = () if settings is None else structs.fields(settings)
    return {prefix + field.encode_name: getattr(settings, field.name) for field in fields}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
