"""`manifest.json`: everything about a run except its weights. See docs/runs.md."""

from collections.abc import Sized
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, field, json

from unbraid.clustering.e_step import EStep
from unbraid.clustering.styles import Split
from unbraid.data.actions import ActionSpace
from unbraid.data.log import EngineSpec
from unbraid.data.observations import ObservationSpace
from unbraid.data.options import ReadOptions
from unbraid.data.trajectories import Source
from unbraid.errors import InputError
from unbraid.evaluation.curation.findings import Finding
from unbraid.evaluation.findings import Assessment, Evaluation
from unbraid.learners.best_style import Ranking
from unbraid.models.kinds import PolicyDescription
from unbraid.policy.ensembles import Hysteresis

MANIFEST_FILE = "manifest.json"
CHECKPOINT = "unbraid-checkpoint"  # An unfinished run has this subfolder.
SEED_FOLDER = "seed-"  # --seeds writes to seed-0, seed-1 and so on.
FORMAT = "unbraid run"
FORMAT_VERSION = 8
REFIT = "Copy the run again, or refit with --overwrite."


class DataRecord(Struct, frozen=True):
    sources: tuple[Source, ...]
    fingerprint: str
    episodes: int
    steps: int
    notes: tuple[str, ...]
    options: ReadOptions = field(default_factory=ReadOptions)
    roles: dict[str, str] = field(default_factory=dict)
    mask_width: int | None = None
    action_names: tuple[str, ...] = ()  # `ActionSpace` omits them for a one-hot action.
    engine: EngineSpec | None = field(default=None, name="behaviour")


class StyleRecord(Struct, frozen=True):
    """Statistics of a style's recorded steps, and the architectures of its networks."""

    episodes: int
    steps: int
    mean_return: float | None
    mean_confidence: float
    clone: PolicyDescription
    policy: PolicyDescription | None
    segments: int | None = None  # If styles switch, `episodes` counts episodes by their main style.


class GroupRecord(Struct, frozen=True):
    column: str
    names: tuple[str, ...]


class Algorithm(Struct, frozen=True):
    name: str
    settings: dict[str, Any]


class Job(Struct, frozen=True):
    """What the user asked for. `--resume` must ask for the same."""

    fingerprint: str
    spaces: str  # A digest of the observation and action spaces.
    settings: dict[str, Any]
    defaults: int = 0  # Which edition of the learners' defaults filled in the settings.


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
    switching: bool = False  # If true, the weights hold a timeline and transitions.
    splits: tuple[Split, ...] | None = None  # The rest of the tree is in the weights.
    groups: GroupRecord | None = None
    names: tuple[str, ...] = ()  # If any style has a name, the unnamed ones have "".
    ranking: Ranking | None = None
    findings: tuple[Finding, ...] | None = None  # None unless `curate` made the run.

    @property
    def has_rewards(self) -> bool:
        return self.styles[0].mean_return is not None

    def __post_init__(self) -> None:
        count, assessment = len(self.styles), self.assessment
        lists: list[Sized] = [evaluation.styles for evaluation in self.evaluations]
        lists += [assessment.styles] if assessment else []
        lists += [self.names] if self.names else []
        if ranking := self.ranking:
            lists += [part for part in (ranking.returns, ranking.steps) if part]
            if not set(ranking.ties) <= set(range(count)):
                raise ValueError("its ties name styles that it lacks")
        if estimates := assessment and assessment.estimates:
            lists += [estimates.clones, estimates.policies]
        if not 0 <= (self.best or 0) < count or any(len(part) != count for part in lists):
            raise ValueError("its parts count different numbers of styles")


def holds_run(folder: Path) -> bool:
    try:
        return json.decode((folder / MANIFEST_FILE).read_bytes(), type=Header).format == FORMAT
    except (OSError, ValueError, DecodeError):
        return False


def seed_folders(folder: Path) -> list[Path]:
    paths = (path for path in folder.glob(f"{SEED_FOLDER}*") if path.is_dir())
    return [] if holds_run(folder) else sorted(paths, key=lambda path: (len(path.name), path.name))


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST_FILE).is_file():
        if (folder / CHECKPOINT).is_dir():
            raise InputError("the run is unfinished. Start its command again, with --resume.")
        if seeds := seed_folders(folder):
            raise InputError(f"it holds a run for each seed. Name one, such as {seeds[0]}.")
        cause = f"it has no {MANIFEST_FILE}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"not a run: {cause}. Name the folder that was given as --out.")
    try:
        content = (folder / MANIFEST_FILE).read_bytes()
        version = json.decode(content, type=Header).format_version
        if version <= FORMAT_VERSION:
            return json.decode(content, type=Manifest)
    except (OSError, ValueError, DecodeError) as error:
        message = f"{MANIFEST_FILE} is damaged ({error}). {REFIT}"
        raise InputError(message) from None
    raise InputError(
        f"the run has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade Unbraid."
    )


def encode_manifest(manifest: Manifest | dict[str, Any]) -> bytes:
    return json.format(json.encode(manifest), indent=2) + b"\n"
