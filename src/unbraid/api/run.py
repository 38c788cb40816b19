"""A finished run. Methods import what they need, so that loading and acting never import JAX."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from unbraid.data.options import PathLike
from unbraid.data.style_names import by_number, number_of, rename_styles
from unbraid.errors import InputError
from unbraid.policy.critic_actor import CriticActor
from unbraid.policy.ensembles import Blend, Switch
from unbraid.policy.policy import Policy
from unbraid.policy.residual_actor import ResidualActor
from unbraid.storage.results import Results

if TYPE_CHECKING:
    from unbraid.api.label import Labels
    from unbraid.policy.tracker import Tracker


class Run(Results):
    """The styles of a log and their policies.

    The public members are `policy`, `blend`, `tracker`, `in_support`, `evaluate`, `report`,
    `label`, `select`, `export`, `name`, `styles`, `best`, `curation` and `path`. `best` is the
    style that did best in the logs. `policy("best")` is that style's policy, unless the learner
    trained an actor. `curation` is None unless `curate` made the run.

    You can refer to a style by its number or its name. Several methods take `data`, the logs that
    the run was fitted to. Pass it if those logs have moved, or were never in files.
    """

    def policy(self, style: int | str, *, skill: float | None = None) -> Policy:
        """Returns a style's policy (its clone, if no learner ran), `"best"` or `"switch"`.

        `"switch"` follows the credible style with the highest value. Its `player` keeps each choice
        for several steps, whereas its `act` chooses again at every call.

        With a `skill` of 0.2, the policy plays as well as the style's 20th-percentile player. From
        1 to 2, it goes beyond the style's best player.
        """
        if style == "switch":
            policy = self._switch()
        elif style != "best":
            policy = self.policies[self._number(style)]
        elif self.actor:
            policy = self.actor
        elif self.best is None:
            cause = "the data had no rewards"
            if self.manifest.has_rewards:
                cause = "every episode earned the same reward"
            raise InputError(
                f"There is no best policy, since {cause}. Choose a style by its number, or fit "
                "again with a score for each episode: --scores FILE.csv."
            )
        else:
            policy = self.policies[self.best]
        if skill is None:
            return policy
        if policy.dial:
            return policy.at_skill(skill)
        if not self.manifest.has_rewards:
            cause = "the data had no rewards. Fit again with a score for each episode (--scores)"
        elif style == "switch":
            cause = "it combines several styles. Choose one style"
        else:
            cause = "none was trained. Fit with --set dial=true, and the learner advantage or bc"
        raise InputError(f"This policy has no skill dial, because {cause}.")

    def _number(self, style: int | str) -> int:
        return number_of(style, self.styles.count, self.styles.names, ", 'best' or 'switch'")

    def name(self, names: Mapping[Any, str]) -> None:
        """Names styles, as in `{0: "hunter"}`, in `styles.names` and in the run's folder.

        An empty string removes a name. Call `report` to put the names in `report.html`.
        """
        from unbraid.storage.tables import write_names

        skipped: list[str] = []
        if self.path:
            new, skipped = write_names(self.path, self.manifest.weights_sha256, names)
        else:
            new = rename_styles(self.styles.names, self.styles.count, names)
        self.styles = replace(self.styles, names=new)
        self.manifest = structs.replace(self.manifest, names=new)
        for table in skipped:
            note = f"{table} is no longer laid out as the run wrote it, so it is left as it is."
            print(note, file=sys.stderr)

    def _switch(self) -> Policy:
        if not self.manifest.has_rewards:
            raise InputError(
                "switch follows the style with the highest value, and the data had no rewards. "
                "Fit again with a score for each episode: --scores FILE.csv."
            )
        if self.selector is None:
            raise InputError(
                "This run has no value functions, which fit trains. To add them to these styles: "
                f"unbraid fit DATA --styles-from {self.path or 'RUN'} --out NEW."
            )
        clone, best = self.styles.clones[0], self.policies[self.best or 0]
        spaces = clone.observation_space, clone.normaliser, best.network, clone.action_space
        return Switch(*spaces, self.policies, self.selector)

    def blend(self, weights: Mapping[Any, float]) -> Policy:
        """Returns a mixture of the styles' policies, such as `{0: 0.7, 1: 0.3}`.

        Only the ratios of the weights matter. The blend takes the most likely discrete action
        and the mean continuous action. With `sample=True`, it samples a style, then an action.
        """
        if isinstance(weights, Mapping):
            weights = by_number(weights, self.styles.count, self.styles.names)
        return Blend.of(self.policies, weights)

    def tracker(self) -> "Tracker":
        """Returns a tracker, which estimates a live player's style from their steps."""
        from unbraid.clustering.switching.transition_matrix import tracker_transitions
        from unbraid.policy.tracker import Tracker

        styles = self.styles
        transitions = tracker_transitions(styles.transitions, styles.count)
        return Tracker(styles.clones, transitions, styles.e_step.tempering)

    def in_support(self, observations: Any, actions: Any) -> Any:
        """Returns whether each action is usual for some style that is credible in its state.

        Pass one step or a batch, in the form that `act` uses. About `1 − alpha` of the recorded
        steps pass, and an action outside the recorded range never does. This does not test
        whether the state is familiar.
        """
        if self.actor is None or not isinstance(self.actor.network, ResidualActor | CriticActor):
            raise InputError(
                "This run has no model of the support. Fit with --learner lower-bound."
            )
        states, space = self.actor.inputs(observations), self.actor.action_space
        encoded = space.encode(actions, states.shape[:-1]).reshape(-1, len(space.columns))
        low, high = space.bounds
        within = ((encoded >= low) & (encoded <= high)).all(1)
        rows = self.actor.normaliser(states.reshape(-1, states.shape[-1]))
        covered = within & self.actor.network.support.covers(rows, encoded)
        return covered.reshape(states.shape[:-1])[()]

    def evaluate(
        self,
        *,
        env: str | None = None,
        episodes: int = 100,
        sample: bool | None = None,
        seed: int = 0,
        parallel: int | None = None,
        labels: str | Sequence[Any] | None = None,
        data: Any = None,
        progress: bool = True,
    ) -> dict[str, Any]:
        """Returns every metric, as `unbraid evaluate --json` prints it. See docs/evaluation.md.

        Args:
            env: A Gymnasium id. The default is the one that `fit` was given, if any.
            episodes: The number of rollouts of each policy.
            sample: Whether to sample the actions, instead of acting greedily. By default, the
                policies play as their `player` does.
            parallel: The number of environments that run at once, 16 by default.
            labels: A metadata column, or one label per episode, to compare the styles with.
        """
        from unbraid.api.evaluate import RolloutOptions, measure
        from unbraid.training.monitor import Monitor

        options = RolloutOptions.of(
            env=env, episodes=episodes, sample=sample, seed=seed, parallel=parallel
        )
        return measure(self, options, labels, data, Monitor.of(progress)).as_json()

    def report(
        self,
        *,
        out: PathLike | None = None,
        env: str | None = None,
        labels: str | Sequence[Any] | None = None,
        data: Any = None,
        progress: bool = True,
    ) -> Path:
        """Writes the run's `report.html` again, or a new file `out`, and returns its path."""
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
        """Returns the styles of `new` episodes, and writes them to the CSV file `out` if given.

        `new` is `Trajectories`, or anything that `read` takes. It is read with the run's options,
        except that `scores` replaces the run's. Only a run before format version 3 needs `data`.

        If the run has a `group` and `new` has that column, a group's episodes share a style, and
        `groups_out` names a CSV file with a row for each group.
        """
        from unbraid.api.label import label_episodes
        from unbraid.training.monitor import Monitor

        paths = _path(out), _path(groups_out)
        return label_episodes(self, new, *paths, scores, data, Monitor.of(progress))

    def select(
        self,
        style: int | str | None = None,
        out: PathLike | None = None,
        *,
        format: str | None = None,
        kept: bool = False,
        trim: bool = False,
        data: Any = None,
        progress: bool = True,
    ) -> Any:
        """Exports a style's episodes, or the kept ones, for another tool. See docs/export.md.

        Args:
            out: A new folder or file.
            format: "minari" writes a dataset in which each segment is an episode. "robomimic"
                writes a copy of the logs with masks. Both return the number of episodes.
                "lerobot" returns the episodes' indices, and needs no `out`. The default is
                "minari", or with `kept` the logs' own format.
            kept: Select only the episodes that the column `keep` of the run's episodes.csv keeps.
            trim: Also remove the kept episodes' idle ends.
        """
        from unbraid.api.select import Choice, select_episodes
        from unbraid.training.monitor import Monitor

        if style == "switch":
            raise InputError("switch is a policy, and has no episodes. Name a style, or 'best'.")
        number = None
        if style is not None:
            self.policy(style)  # This refuses a style that the run does not have.
            number = self.best or 0 if style == "best" else self._number(style)
        choice = Choice(number, bool(kept), bool(trim))
        return select_episodes(self, choice, _path(out), format, data, Monitor.of(progress))

    def export(
        self,
        style: int | str | Mapping[Any, float] | Policy,
        out: PathLike,
        *,
        target: str = "onnx",
        actions: str | None = None,
        stateful: bool = False,
    ) -> dict[str, str]:
        """Writes a policy to the new file `out` as ONNX. See docs/export.md.

        Args:
            style: Anything that `policy` or `blend` accepts, or a policy that they returned.
            target: "unity" or "godot" lays the model out for that engine. The result then
                describes the `actions`, and for Unity the `sensors`, that its agent must have.
            actions: The agent's actions, such as "continuous:2,discrete:3", if they are ambiguous.
            stateful: Whether the model plays as `player` does, with a memory and any skill dial.
                Otherwise it computes `act`. A model for Unity always has the memory.
        """
        from unbraid.api.export import export

        if isinstance(style, Policy):
            policy = style
        else:
            policy = self.blend(style) if isinstance(style, Mapping) else self.policy(style)
        logs = self.manifest.data
        return export(policy, logs, Path(out).expanduser(), target, actions, bool(stateful))

    def __repr__(self) -> str:
        return f"Run({self.styles.count} styles, {self.path or 'not saved'})"


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


def load(path: PathLike) -> Run:
    """Returns the run that `fit` or `cluster` wrote to a folder."""
    return Run.read(Path(path).expanduser())
