"""A finished run, and opening one from its folder. Needs neither JAX nor the data."""

import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from unbraid.clustering.styles import Styles
from unbraid.errors import InputError, naming
from unbraid.policy.actor import Actor
from unbraid.policy.policy import Policy
from unbraid.storage.manifest import Manifest, read_manifest
from unbraid.storage.weights import read_weights


class Run:
    """The styles of a log and their policies.

    Public: `policy`, `in_support`, `styles`, `best` and `path`.
    """

    def __init__(
        self,
        manifest: Manifest,
        styles: Styles,
        improved: Sequence[Policy],
        actor: Policy | None,
        path: Path | None,
    ) -> None:
        self.manifest = manifest
        self.styles = styles
        self.policies = tuple(improved or styles.clones)
        self.actor = actor
        self.path = path

    @property
    def best(self) -> int | None:
        """The style that earned the most, or None where the data had no rewards.

        `policy("best")` plays it, unless the learner trained an actor that draws on all styles.
        """
        return self.manifest.best

    def policy(self, style: int | str) -> Policy:
        """Style k's improved policy (its clone, if no learner ran), or the `"best"` one."""
        if style == "best":
            if self.best is None:
                raise InputError(
                    "There is no best policy, since the data had no rewards. Choose a style by "
                    "its number, or fit again with a score for each episode: --scores FILE.csv."
                )
            return self.actor or self.policies[self.best]
        if not isinstance(style, Integral) or not 0 <= int(style) < len(self.policies):
            raise InputError(
                f"There is no style {style!r}. Choose a number from 0 to "
                f"{len(self.policies) - 1}, or 'best'."
            )
        return self.policies[int(style)]

    def in_support(self, observations: Any, actions: Any) -> Any:
        """Whether some style that visits such states has acted so there: a flag, or an array.

        The arguments are as `act` takes and gives them, one step or a batch. Of the recorded
        steps about `1 − alpha` pass. It judges the action, and not whether the state is familiar.
        An action beyond the recorded range never passes.
        """
        if self.actor is None or not isinstance(self.actor.core, Actor):
            raise InputError(
                "This run has no model of the support. Fit with --learner lower-bound."
            )
        states, space = self.actor.inputs(observations), self.actor.action_space
        encoded = space.encode(actions, states.shape[:-1]).reshape(-1, len(space.columns))
        low, high = space.bounds
        within = ((encoded >= low) & (encoded <= high)).all(1)
        rows = self.actor.normaliser(states.reshape(-1, states.shape[-1]))
        return (within & self.actor.core.support.covers(rows, encoded)).reshape(states.shape[:-1])[
            ()
        ]

    def __repr__(self) -> str:
        return f"Run({self.styles.count} styles, {self.path or 'not saved'})"


def load(path: str | os.PathLike[str]) -> Run:
    """The run that `fit` or `cluster` wrote to a folder."""
    folder = Path(path).expanduser()
    with naming(folder):
        manifest = read_manifest(folder)
        return Run(manifest, *read_weights(folder, manifest), folder)
