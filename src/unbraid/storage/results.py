"""Everything that a run holds, as plain data. `Run` adds the methods that users call."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.errors import naming
from unbraid.evaluation.novelty import NoveltyModels
from unbraid.policy.policy import Policy
from unbraid.policy.style_selector import StyleSelector
from unbraid.storage.manifest import Manifest, read_manifest
from unbraid.storage.weights import read_weights


@dataclass(eq=False, repr=False)
class Results:
    manifest: Manifest
    styles: Styles
    improved: tuple[Policy, ...]  # It is empty if no learner ran.
    actor: Policy | None
    selector: StyleSelector | None
    novelty_models: NoveltyModels = ()
    path: Path | None = None
    # These two are only known in the process that fitted the run.
    data: Trajectories | None = None
    records: list[dict[str, Any]] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        with naming(folder):
            manifest = read_manifest(folder)
            return cls(manifest, *read_weights(folder, manifest), folder)

    @property
    def policies(self) -> tuple[Policy, ...]:
        return self.improved or self.styles.clones

    @property
    def best(self) -> int | None:
        """The style with the highest return, or None if the data had no rewards."""
        return self.manifest.best
