"""A finished run, and opening one from its folder. Opening and acting need no JAX, and no data.

The methods that do more import it when they are called.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from unbraid.data.options import PathLike
from unbraid.data.style_names import by_number, number_of, renamed
from unbraid.errors import InputError
from unbraid.policy.ensembles import Blend, Switch
from unbraid.policy.policy import Policy
from unbraid.policy.residual_actor import ResidualActor
from unbraid.storage.results import Results

if TYPE_CHECKING:
    from unbraid.api.label import Labels
    from unbraid.policy.tracker import Tracker


class Run(Results):
    """The styles of a log and their policies.

    Public: `policy`, `blend`, `tracker`, `in_support`, `evaluate`, `report`, `label`, `select`,
    `export`, `name`, `styles`, `best` and `path`. A style is given by its number or its name. Where
    a method takes `data`, it is the run's own logs: give it if they have moved, or were never in
    files.
    """

    def policy(self, style: int | str) -> Policy:
        """A style's improved policy (its clone, if no learner ran), `"best"` or `"switch"`.

        The last follows the credible style with the highest value. Its `player` holds a choice for
        a while, and its `act` chooses afresh each time.
        """
        if style == "switch":
            return self._switch()
        if style == "best":
            if self.best is None:
                raise InputError(
                    "There is no best policy, since the data had no rewards. Choose a style by "
                    "its number, or fit again with a score for each episode: --scores FILE.csv."
                )
            return self.actor or self.policies[self.best]
        return self.policies[self._number(style)]

    def _number(self, style: int | str) -> int:
        return number_of(style, self.styles.count, self.styles.names, ", 'best' or 'switch'")

    def name(self, names: Mapping[Any, str]) -> None:
        """Names styles, as in `{0: "hunter"}`, here and in the run's folder. "" removes a name.

        `styles.names` then has them. `report` puts them in `report.html`.
        """
        from unbraid.storage.names import write_names

        left: list[str] = []
        if self.path:
            new, left = write_names(self.path, self.manifest.weights_sha256, names)
        else:
            new = renamed(self.styles.names, self.styles.count, names)
        self.styles = replace(self.styles, names=new)
        self.manifest = structs.replace(self.manifest, names=new)
        for table in left:
            note = f"{table} is no longer laid out as the run wrote it, so it is left as it is."
            print(note, file=sys.stderr)

    def _switch(self) -> Policy:
        if self.best is None:
            raise InputError(
                "switch follows the style that earns the most, and the data had no rewards. "
                "Fit again with a score for each episode: --scores FILE.csv."
            )
        if self.selector is None:
            raise InputError(
                "This run has not valued its styles, as fit does. To keep them and add that: "
                f"unbraid fit DATA --styles-from {self.path or 'RUN'} --out NEW."
            )
        seen, best = self.styles.clones[0], self.policies[self.best]
        spaces = seen.observation_space, seen.normaliser, best.network, seen.action_space
        return Switch(*spaces, self.policies, self.selector)

    def blend(self, weights: Mapping[Any, float]) -> Policy:
        """A mixture of the styles' policies, such as `{0: 0.7, 1: 0.3}`. Only the ratios count.

        It takes the mixture's likeliest choice and its mean amount. With `sample=True`, each step
        is drawn from a style that is drawn by its weight.
        """
        if isinstance(weights, Mapping):
            weights = by_number(weights, self.styles.count, self.styles.names)
        return Blend.of(self.policies, weights)

    def tracker(self) -> "Tracker":
        """An object that is fed a player's steps as they come, and names the style."""
        from unbraid.clustering.switching.transition_matrix import open_to_change
        from unbraid.policy.tracker import Tracker

        styles = self.styles
        transitions = open_to_change(styles.transitions, styles.count)
        return Tracker(styles.clones, transitions, styles.e_step.tempering)

    def in_support(self, observations: Any, actions: Any) -> Any:
        """Whether some style that visits such states has acted so there: a flag, or an array.

        The arguments are as `act` takes and gives them, one step or a batch. Of the recorded
        steps about `1 − alpha` pass. It judges the action, and not whether the state is familiar.
        An action beyond the recorded range never passes.
        """
        if self.actor is None or not isinstance(self.actor.network, ResidualActor):
            raise InputError(
                "This run has no model of the support. Fit with --learner lower-bound."
            )
        states, space = self.actor.inputs(observations), self.actor.action_space
        encoded = space.encode(actions, states.shape[:-1]).reshape(-1, len(space.columns))
        low, high = space.bounds
        within = ((encoded >= low) & (encoded <= high)).all(1)
        rows = self.actor.normaliser(states.reshape(-1, states.shape[-1]))
        return (within & self.actor.network.support.covers(rows, encoded)).reshape(
            states.shape[:-1]
        )[()]

    def evaluate(
        self,
        *,
        env: str | None = None,
        episodes: int = 100,
        sample: bool = False,
        seed: int = 0,
        parallel: int | None = None,
        labels: str | Sequence[Any] | None = None,
        data: Any = None,
        progress: bool = True,
    ) -> dict[str, Any]:
        """Every metric, as `unbraid evaluate --json` prints it. See docs/evaluation.md.

        Args:
            env: a Gymnasium id. By default the one that `fit` was given, if any.
            episodes: how many each policy plays.
            sample: draw the actions, where the default is the likeliest.
            parallel: how many copies of the environment play at once; 16 by default.
            labels: a column of the metadata, or a label for each episode, to compare with.
        """
        from unbraid.api.evaluate import RolloutOptions, measure
        from unbraid.training.monitor import Monitor

        playing = RolloutOptions.of(
            env=env, episodes=episodes, sample=sample, seed=seed, parallel=parallel
        )
        return measure(self, playing, labels, data, Monitor.of(progress)).as_json()

    def report(
        self,
        *,
        out: PathLike | None = None,
        env: str | None = None,
        labels: str | Sequence[Any] | None = None,
        data: Any = None,
        progress: bool = True,
    ) -> Path:
        """Writes the run's `report.html` again, or a new file `out`, and says where."""
        from unbraid.api.report import write_report
        from unbraid.training.monitor import Monitor

        return write_report(self, _path(out), env, labels, data, Monitor.of(progress))

    def label(
        self,
        new: Any,
        *,
        out: PathLike | None = None,
        groups_out: PathLike | None = None,
        scores: PathLike | None = None,
        data: Any = None,
        progress: bool = True,
    ) -> "Labels":
        """The styles of `new` episodes, which are written to the CSV file `out` if one is named.

        `new` is `Trajectories`, or what `read` takes; that is read as the run's logs were, but with
        its own `scores`. Only a run from before format version 3 needs `data`.

        If the run has a `group` and `new` has that column, a group's episodes share a style, and
        `groups_out` names a CSV file with a row for each group.
        """
        from unbraid.api.label import label
        from unbraid.training.monitor import Monitor

        return label(self, new, _path(out), _path(groups_out), scores, data, Monitor.of(progress))

    def select(
        self,
        style: int | str,
        out: PathLike | None = None,
        *,
        format: str = "minari",
        data: Any = None,
        progress: bool = True,
    ) -> Any:
        """A style's episodes, for another tool to train on. See docs/export.md.

        Args:
            out: a new folder or file.
            format: "minari" writes a dataset, in which each segment is an episode, and "robomimic"
                a copy of the logs with masks; both say how many episodes. "lerobot" gives the list
                of their indices, and needs no `out`.
        """
        from unbraid.api.select import select
        from unbraid.training.monitor import Monitor

        if style == "switch":
            raise InputError("switch is a bot, and has no episodes. Name a style, or 'best'.")
        self.policy(style)
        number = self.best or 0 if style == "best" else self._number(style)
        return select(self, number, _path(out), format, data, Monitor.of(progress))

    def export(
        self,
        style: int | str | Mapping[Any, float] | Policy,
        out: PathLike,
        *,
        target: str = "onnx",
        actions: str | None = None,
    ) -> dict[str, str]:
        """Writes a policy to the new file `out` as ONNX. See docs/export.md and docs/engines.md.

        Args:
            style: what `policy` or `blend` takes, or what either gave.
            target: "unity" or "godot" lays the model out for that engine. The result then
                describes the `actions`, and for Unity the `sensors`, that its agent must have.
            actions: the agent's, such as "continuous:2,discrete:3", where the logs leave it open.
        """
        from unbraid.api.export import export

        if isinstance(style, Policy):
            policy = style
        else:
            policy = self.blend(style) if isinstance(style, Mapping) else self.policy(style)
        return export(policy, self.manifest.data, Path(out).expanduser(), target, actions)

    def __repr__(self) -> str:
        return f"Run({self.styles.count} styles, {self.path or 'not saved'})"


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def load(path: PathLike) -> Run:
    """The run that `fit` or `cluster` wrote to a folder."""
    return Run.read(Path(path).expanduser())
