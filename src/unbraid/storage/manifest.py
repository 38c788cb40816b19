"""`manifest.json`: all of a run but its weights. The format is described in docs/runs.md."""

from collections.abc import Sized
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from unbraid.clustering.e_step import EStep
from unbraid.clustering.tree import Split
from unbraid.data.actions import ActionSpace
from unbraid.data.engine_spec import EngineSpec
from unbraid.data.observations import ObservationSpace
from unbraid.data.options import ReadOptions
from unbraid.data.trajectories import Source
from unbraid.errors import InputError
from unbraid.evaluation.findings import Assessment
from unbraid.evaluation.scores import Evaluation
from unbraid.models.kinds import PolicyDescription
from unbraid.policy.style_selector import Hysteresis

NAME = "manifest.json"
CHECKPOINT = "unbraid-checkpoint"  # A folder within a run that is under way.
SEED_FOLDER = "seed-"  # And its number: a run of --seeds, within their folder.
FORMAT = "unbraid run"
FORMAT_VERSION = 5


class DataRecord(Struct, frozen=True):
    sources: tuple[Source, ...]
    fingerprint: str
    episodes: int
    steps: int
    notes: tuple[str, ...]
    options: ReadOptions = field(default_factory=ReadOptions)
    roles: dict[str, str] = field(default_factory=dict)
    mask_width: int | None = None
    action_names: tuple[str, ...] = ()  # The log's own, which a one-hot action's space lacks.
    engine: EngineSpec | None = field(default=None, name="behaviour")


class StyleRecord(Struct, frozen=True):
    """Figures of the style's own recorded steps, and the layout of its policies."""

    episodes: int
    steps: int
    mean_return: float | None
    mean_confidence: float
    clone: PolicyDescription
    policy: PolicyDescription | None
    segments: int | None = None  # Where styles switch; `episodes` are then those it is the main of.


class GroupRecord(Struct, frozen=True):
    column: str
    names: tuple[str, ...]


class Algorithm(Struct, frozen=True):
    name: str
    settings: dict[str, Any]


class Job(Struct, frozen=True):
    """What was asked for, which `--resume` must ask for again."""

    fingerprint: str
    spaces: str  # A digest of how the data was taken.
    settings: dict[str, Any]


class Header(Struct, frozen=True):
    format: str
    format_version: int


class Manifest(Header, frozen=True):
    libraries: dict[str, str]
    seed: int
    data: DataRecord
    observation_space: ObservationSpace
    action_space: ActionSpace
    method: Algorithm
    e_step: EStep = field(name="weighing")
    held_out_gain: float
    learner: Algorithm | None
    styles: tuple[StyleRecord, ...]
    best: int | None
    evaluations: tuple[Evaluation, ...] = ()
    weights_sha256: str = ""
    actor: PolicyDescription | None = None
    assessment: Assessment | None = None
    job: Job | None = None
    selector: Hysteresis | None = field(default=None, name="chooser")
    switching: bool = False  # The weights hold a timeline and transitions.
    splits: tuple[Split, ...] | None = None  # Of the tree that the weights hold, if any.
    groups: GroupRecord | None = None
    names: tuple[str, ...] = ()  # Of the styles: none at all, or one each, which may be empty.

    def __post_init__(self) -> None:
        count, found = len(self.styles), self.assessment
        lists: list[Sized] = [each.styles for each in self.evaluations]
        lists += [found.styles] if found else []
        lists += [self.names] if self.names else []
        if found and found.estimates:
            lists += [found.estimates.clones, found.estimates.policies]
        if not 0 <= (self.best or 0) < count or any(len(each) != count for each in lists):
            raise ValueError("its parts count different numbers of styles")


def holds_run(folder: Path) -> bool:
    try:
        return msgspec.json.decode((folder / NAME).read_bytes(), type=Header).format == FORMAT
    except (OSError, ValueError, msgspec.DecodeError):
        return False


def seed_folders(folder: Path) -> list[Path]:
    found = (path for path in folder.glob(f"{SEED_FOLDER}*") if path.is_dir())
    return [] if holds_run(folder) else sorted(found, key=lambda path: (len(path.name), path.name))


def read_manifest(folder: Path) -> Manifest:
    if not (folder / NAME).is_file():
        if (folder / CHECKPOINT).is_dir():
            raise InputError("the run is unfinished. Start its command again, with --resume.")
        if seeds := seed_folders(folder):
            raise InputError(f"it holds a run for each seed. Name one, such as {seeds[0]}.")
        cause = f"it has no {NAME}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"not a run: {cause}. Name the folder that was given as --out.")
    try:
        content = (folder / NAME).read_bytes()
        version = msgspec.json.decode(content, type=Header).format_version
        if version <= FORMAT_VERSION:
            return msgspec.json.decode(content, type=Manifest)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{NAME} is damaged ({error}). Copy the run again, or refit.") from None
    raise InputError(
        f"the run has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade Unbraid."
    )


def encode_manifest(manifest: Manifest | dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=2) + b"\n"
