"""Unbraid finds the styles in logs of behaviour, and trains an improved policy for each."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unbraid.api.fit import cluster, fit
    from unbraid.api.label import Labels
    from unbraid.api.run import Run, load
    from unbraid.clustering.styles import Styles
    from unbraid.data.timeline import Segments
    from unbraid.data.trajectories import Trajectories
    from unbraid.errors import InputError, TrainingError
    from unbraid.io.readers import read
    from unbraid.policy.policy import Player, Policy
    from unbraid.policy.tracker import Tracker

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
    "Labels": "api.label",
    "Player": "policy.policy",
    "Policy": "policy.policy",
    "Run": "api.run",
    "Segments": "data.timeline",
    "Styles": "clustering.styles",
    "Tracker": "policy.tracker",
    "TrainingError": "errors",
    "Trajectories": "data.trajectories",
    "cluster": "api.fit",
    "fit": "api.fit",
    "load": "api.run",
    "read": "io.readers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unbraid' has no attribute {name!r}")
    return getattr(import_module(f"unbraid.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
