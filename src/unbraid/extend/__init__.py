"""The public API for writing your own learners and clusterers. See docs/extending.md."""

from unbraid.clustering.base import Clusterer
from unbraid.extend.contract import check_clusterer, check_learner
from unbraid.learners.base import Learner
from unbraid.training.workbench import Batch, Workbench

__all__ = ["Batch", "Clusterer", "Learner", "Workbench", "check_clusterer", "check_learner"]
