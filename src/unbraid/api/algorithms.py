"""Looking up clusterers and learners, which may be built in, installed or given as objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

import msgspec

from unbraid.api.settings import require_choice
from unbraid.clustering.base import Clusterer
from unbraid.clustering.baselines import HardEM, InfoGAIL, KMeans
from unbraid.clustering.em import EM
from unbraid.clustering.switching.method import Switching
from unbraid.clustering.vq.method import VQ
from unbraid.errors import InputError
from unbraid.learners.advantage import Advantage
from unbraid.learners.base import Learner
from unbraid.learners.baselines.awr import AWR
from unbraid.learners.baselines.bcq import BCQ
from unbraid.learners.baselines.bear import BEAR
from unbraid.learners.baselines.cql import CQL
from unbraid.learners.baselines.iql import IQL
from unbraid.learners.baselines.mcq import MCQ
from unbraid.learners.baselines.svr import SVR
from unbraid.learners.baselines.td3 import TD3BC
from unbraid.learners.bc import BC
from unbraid.learners.lower_bound.learner import LowerBound

Kind = TypeVar("Kind", Clusterer, Learner)
# These keys share a namespace with a learner's settings.
RESERVED = ("styles", "method", "learner", "seed", "env", "name")
# Plugins could take these names before they were built in, so a plugin still comes first.
LATER_NAMES = ("bcq", "bear", "mcq")


@dataclass(frozen=True)
class Registry(Generic[Kind]):
    noun: str
    base: type[Kind]
    entry_point_group: str
    built_in: Mapping[str, type[Kind]]

    def resolve(self, given: Any) -> tuple[type[Kind], dict[str, Any]]:
        """Returns the class, and the settings of `given` if it is an instance."""
        if isinstance(given, str) and given in self.built_in and given not in LATER_NAMES:
            return self.built_in[given], {}
        if isinstance(given, self.base):
            return self._validate(type(given)), msgspec.structs.asdict(given)
        if not isinstance(given, str | int | float):
            return self._validate(given), {}
        installed = {point.name: point for point in entry_points(group=self.entry_point_group)}
        name = require_choice(self.noun, given, {**self.built_in, **installed})
        if (point := installed.get(name)) is None:
            return self.built_in[name], {}
        try:
            kind = point.load()
        except Exception as error:
            raise InputError(
                f"The {self.noun} {given} is installed, but {point.value} cannot be imported "
                f"({type(error).__name__}: {error})."
            ) from None
        if self._validate(kind).name != given:
            raise InputError(f"{point.value} is installed as {given}, but its name is {kind.name}.")
        return kind, {}

    def _validate(self, kind: Any) -> type[Kind]:
        if not (isinstance(kind, type) and issubclass(kind, self.base)):
            raise InputError(
                f"A {self.noun} is a name, or inherits from unbraid.extend.{self.base.__name__}. "
                f"This is {kind!r}."
            )
        name = getattr(kind, "name", None)
        is_free = isinstance(name, str) and (
            name in LATER_NAMES or self.built_in.get(name, kind) is kind
        )
        if not (name and is_free):
            raise InputError(
                f'{kind.__name__} needs a name of its own, without an annotation: name = "mine".'
            )
        if taken := [key for key in kind.__struct_fields__ if key in RESERVED]:
            raise InputError(f"{kind.__name__} cannot have a setting {taken[0]}. Rename it.")
        return kind


METHODS = Registry(
    "method",
    Clusterer,
    "unbraid.clusterers",
    {kind.name: kind for kind in (EM, Switching, VQ, HardEM, InfoGAIL, KMeans)},
)
LEARNERS = Registry(
    "learner",
    Learner,
    "unbraid.learners",
    {
        kind.name: kind
        for kind in (Advantage, BC, LowerBound, TD3BC, SVR, AWR, IQL, CQL, BCQ, BEAR, MCQ)
    },
)
