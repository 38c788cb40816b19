"""Finding a clusterer or a learner: ours or an installed one by its name, or the user's object."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

import msgspec

from unbraid.api.settings import named
from unbraid.clustering.base import Clusterer
from unbraid.clustering.baselines.hard_em import HardEM
from unbraid.clustering.baselines.infogail import InfoGAIL
from unbraid.clustering.baselines.kmeans import KMeans
from unbraid.clustering.em import EM
from unbraid.clustering.switching.method import Switching
from unbraid.clustering.vq.method import VQ
from unbraid.errors import InputError
from unbraid.learners.advantage import Advantage
from unbraid.learners.base import Learner
from unbraid.learners.baselines.awr import AWR
from unbraid.learners.baselines.cql import CQL
from unbraid.learners.baselines.iql import IQL
from unbraid.learners.baselines.svr import SVR
from unbraid.learners.baselines.td3_bc import TD3BC
from unbraid.learners.bc import BC
from unbraid.learners.lower_bound.learner import LowerBound

Kind = TypeVar("Kind", Clusterer, Learner)
# These stand beside a learner's settings.
RESERVED = ("styles", "method", "learner", "seed", "env", "name")


@dataclass(frozen=True)
class Registry(Generic[Kind]):
    noun: str
    base: type[Kind]
    group: str  # Of entry points.
    ours: Mapping[str, type[Kind]]

    def chosen(self, given: Any) -> tuple[type[Kind], dict[str, Any]]:
        """The class, and the settings that an object comes with."""
        if isinstance(given, str) and given in self.ours:
            return self.ours[given], {}
        if isinstance(given, self.base):
            return self._checked(type(given)), msgspec.structs.asdict(given)
        if not isinstance(given, str | int | float):
            return self._checked(given), {}
        # Only the one that is named is imported.
        installed = {each.name: each for each in entry_points(group=self.group)}
        named(self.noun, given, {**self.ours, **installed})
        point = installed[str(given)]
        try:
            kind = point.load()
        except Exception as error:
            raise InputError(
                f"The {self.noun} {given} is installed, but {point.value} cannot be imported "
                f"({type(error).__name__}: {error})."
            ) from None
        if self._checked(kind).name != given:
            raise InputError(f"{point.value} is installed as {given}, but its name is {kind.name}.")
        return kind, {}

    def _checked(self, kind: Any) -> type[Kind]:
        if not (isinstance(kind, type) and issubclass(kind, self.base)):
            raise InputError(
                f"A {self.noun} is a name, or inherits from unbraid.extend.{self.base.__name__}. "
                f"This is {kind!r}."
            )
        name = getattr(kind, "name", None)
        if not (name and isinstance(name, str)) or self.ours.get(name, kind) is not kind:
            raise InputError(
                f'{kind.__name__} needs a name of its own, without an annotation: name = "mine".'
            )
        if taken := [each for each in kind.__struct_fields__ if each in RESERVED]:
            raise InputError(f"{kind.__name__} cannot have a setting {taken[0]}. Rename it.")
        return kind


METHODS = Registry(
    "method",
    Clusterer,
    "unbraid.clusterers",
    {each.name: each for each in (EM, Switching, VQ, HardEM, InfoGAIL, KMeans)},
)
LEARNERS = Registry(
    "learner",
    Learner,
    "unbraid.learners",
    {each.name: each for each in (Advantage, BC, LowerBound, TD3BC, SVR, AWR, IQL, CQL)},
)
