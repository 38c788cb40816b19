from typing import ClassVar

from unbraid.clustering.clusterer import Clusterer


class Switching(Clusterer, frozen=True, forbid_unknown_fields=True):
    name: ClassVar[str] = "switching"
