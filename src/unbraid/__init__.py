"""Unbraid finds the styles in logs of behaviour, and trains an improved policy for each."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unbraid.clustering.styles import Styles
    from unbraid.clustering.timeline import Segments
    from unbraid.data.readers import read
    from unbraid.data.trajectories import Trajectories
    from unbraid.errors import InputError, TrainingError
    from unbraid.pipeline import cluster, fit
    from unbraid.policy.policy import Player, Policy
    from unbraid.policy.tracker import Tracker
    from unbraid.run import Run, load
    from unbraid.uses.labels import Labels

__all__ = [
    "InputError",
    "Labels",
    "Player",
    "Policy",
    "Run",
    "Segments",
    "Styles",
    "Tracker",
    "TrainingError",
    "Trajectories",
    "cluster",
    "fit",
    "load",
    "read",
]

# Imported on first use, so that `--help` and a deployed policy never wait for JAX.
_HOMES = {
    "InputError": "errors",
    "Labels": "uses.labels",
    "Player": "policy.policy",
    "Policy": "policy.policy",
    "Run": "run",
    "Segments": "clustering.timeline",
    "Styles": "clustering.styles",
    "Tracker": "policy.tracker",
    "TrainingError": "errors",
    "Trajectories": "data.trajectories",
    "cluster": "pipeline",
    "fit": "pipeline",
    "load": "run",
    "read": "data.readers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unbraid' has no attribute {name!r}")
    return getattr(import_module(f"unbraid.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
