"""`unbraid evaluate`: every metric of a run, with or without an environment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, structs, to_builtins

from unbraid.api.sources import load_run_data
from unbraid.data.fields import as_text
from unbraid.data.options import convert_option
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged
from unbraid.evaluation.findings import PARALLEL, Evaluation
from unbraid.evaluation.statistics import agreement_with
from unbraid.report.estimates import stalling_warnings
from unbraid.report.likeness import freezing_warnings
from unbraid.report.verdict import verdict_lines, warning_lines
from unbraid.storage.results import Results
from unbraid.storage.tables import read_episodes
from unbraid.training.monitor import Monitor

NO_SCORE: dict[str, Any] = dict.fromkeys(("mean_return", "interval", "mean_length", "likeness")) | {
    "info": {}
}


class RolloutOptions(Struct, frozen=True):
    env: str | None = None
    episodes: Annotated[int, Meta(ge=1, le=1_000_000)] = 100
    sample: bool | None = None  # None plays as `Policy.player` does.
    seed: Annotated[int, Meta(ge=0)] = 0
    parallel: Annotated[int, Meta(ge=1, le=1024)] = PARALLEL

    @classmethod
    def of(cls, **given: Any) -> "RolloutOptions":
        """Validates the options. None selects the default."""
        values = {key: np.array(given[key]).tolist() for key in given if given[key] is not None}
        options = convert_option("The options", values, cls)
        return structs.replace(options, env=given_env(options.env))

    def roll_out(self, run: Results, data: Trajectories | None, monitor: Monitor) -> Evaluation:
        """With the run's `data`, it also compares each policy with its players."""
        from unbraid.evaluation.rollouts import evaluate

        logs = None
        if data is not None:
            pieces, styles = run.styles.segmented(data)
            logs = pieces, styles.labels
        sample = run.policies[0].samples if self.sample is None else self.sample
        options = self.episodes, sample, self.seed, monitor, run.actor, self.parallel
        return evaluate(run.policies, str(self.env), *options, logs)


def given_env(env: str | None) -> str | None:
    """Imports the package of an id that the user gave. Only then is Gymnasium imported."""
    if env:
        from unbraid.evaluation.environments import import_namespace

        import_namespace(env)
    return env


@dataclass(frozen=True)
class Metrics:
    run: Results
    rollouts: Evaluation | None
    agreement: dict[str, float]

    def as_json(self) -> dict[str, Any]:
        """Returns the keys that docs/evaluation.md lists."""
        run, rollouts, assessment = self.run, self.rollouts, self.run.manifest.assessment
        verdict = assessment and assessment.verdict
        styles = [self._style_json(style) for style in range(run.styles.count)]
        actor = None
        if run.actor:
            score = to_builtins(rollouts.actor) if rollouts else NO_SCORE
            estimate = assessment and assessment.estimates and assessment.estimates.actor
            actor = {"style": None, "name": None, **score, "estimate": estimate}
        assessed = assessment.styles if assessment else ()
        consistencies = [style.held_out.overall for style in assessed if style.held_out]
        returns = [score.mean_return for score in rollouts.styles] if rollouts else []
        metrics = {
            **_attributes(rollouts, "env", "episodes", "sample", "seed"),
            "styles_are_real": verdict and verdict.real,
            "verdict_status": verdict and verdict.status,
            "candidate_counts": list(verdict.candidates) if verdict else [],
            "verdict": verdict and " ".join(verdict_lines(run.manifest, verdict)),
            "warnings": (warning_lines(verdict) if verdict else [])
            + stalling_warnings(run)
            + freezing_warnings(run.styles.names, [rollouts] if rollouts else []),
            "held_out_gain": run.styles.held_out_gain,
            "restart_agreement": verdict and verdict.restart_agreement,
            "quality": rollouts and np.mean(returns).item(),
            "diversity": run.styles.diversity,
            "consistency": sum(consistencies) / len(consistencies) if consistencies else None,
            "skill": rollouts and rollouts.skill,
            "reward_components": rollouts.components if rollouts else [],
            **_attributes(rollouts or assessment, "transport", "discrimination"),
            "recorded": assessment and _attributes(assessment, "transport", "discrimination"),
            **self.agreement,
            "splits": list(run.manifest.splits or ()),
            "group": run.styles.groups and run.styles.groups.column,
            "styles": styles,
            "actor": actor,
            "best": run.best,
            "ties": list(run.manifest.ranking.ties) if run.manifest.ranking else [],
            "best_policy": actor or (None if run.best is None else styles[run.best]),
        }
        return to_builtins(metrics)

    def _style_json(self, style: int) -> dict[str, Any]:
        record, assessment = self.run.manifest.styles[style], self.run.manifest.assessment
        assessed = assessment and assessment.styles[style]
        estimates = assessment and assessment.estimates
        return {
            "style": style,
            "name": (names[style] or None) if (names := self.run.styles.names) else None,
            **(to_builtins(self.rollouts.styles[style]) if self.rollouts else NO_SCORE),
            "recorded": {
                "episodes": record.episodes,
                "segments": record.segments or record.episodes,
                "steps": record.steps,
                "mean_return": record.mean_return,
                "interval": assessed and assessed.return_interval,
            },
            "estimate": estimates and estimates.policies[style],
            "clone_estimate": estimates and estimates.clones[style],
            "consistency": assessed and assessed.held_out,
            "policy_consistency": assessed and assessed.policy,
        }


def _attributes(source: object, *names: str) -> dict[str, Any]:
    return {name: source and getattr(source, name) for name in names}


def measure(
    run: Results,
    options: RolloutOptions,
    labels: Any,
    data: Any,
    monitor: Monitor,
    use_stored_env: bool = True,
) -> Metrics:
    if use_stored_env and not options.env:
        options = structs.replace(options, env=stored_env(run, monitor))
    load_data = cache(lambda: load_run_data(run, data))
    if data is not None:
        load_data()  # Wrong logs are refused even if no metric needs them.
    agreement = {} if labels is None else label_agreement(run, labels)
    rollouts = logs = None
    if options.env:
        try:
            logs = load_data()
        except InputError as error:
            monitor.note(f"The policies are not compared with their players. {error}")
        rollouts = options.roll_out(run, logs, monitor)
    try:
        assess_run(run, load_data, monitor, estimates=True)
    except InputError as error:
        if not (rollouts or run.manifest.assessment):
            raise
        monitor.note(f"Some metrics are left out. {error}")
    return Metrics(run, rollouts, agreement)


def assess_run(
    run: Results, load_data: Callable[[], Trajectories], monitor: Monitor, estimates: bool
) -> None:
    """Adds the verdict and the estimates to `run`, in memory, if they are missing."""
    *_, estimates_rng = np.random.default_rng(run.manifest.seed).spawn(4)
    load_segments = cache(lambda: run.styles.segmented(load_data()))
    if run.manifest.assessment is None:
        from unbraid.api.assessing import assess_whole

        assess_whole(run, load_data(), monitor)
    assessment = run.manifest.assessment
    assert assessment
    are_current = assessment.estimates and assessment.estimates.are_checked
    if estimates and not are_current and run.manifest.has_rewards:
        logs, styles = load_segments()
        from unbraid.evaluation.off_policy.returns import estimate_returns

        actor = (run.actor, run.best or 0) if run.actor else None
        estimated = estimate_returns(logs, styles, run.policies, actor, estimates_rng, monitor)
        assessment = structs.replace(assessment, estimates=estimated)
        run.manifest = structs.replace(run.manifest, assessment=assessment)


def stored_env(run: Results, monitor: Monitor) -> str | None:
    """Returns the environment that `fit` was given, if it is safe to make."""
    env = next((evaluation.env for evaluation in run.manifest.evaluations), None)
    if env is None:
        return None
    from unbraid.evaluation.environments import check_environment, is_trusted

    try:
        if not is_trusted(env):
            raise InputError(
                f"This run names the environment {env!r}, and a run folder never decides what is "
                "imported or opened. If you trust that id, pass it as --env."
            )
        check_environment(env, run.manifest.observation_space, run.manifest.action_space)
    except InputError as error:
        if not run.manifest.assessment:
            raise
        monitor.note(f"The policies are not rolled out. {error}")
        return None
    return env


def label_agreement(run: Results, labels: str | Sequence[Any]) -> dict[str, float]:
    if run.data is not None:
        lengths, metadata = run.data.lengths, run.data.metadata
    else:
        assert run.path
        lengths, metadata = read_episodes(run.path, run.manifest.data.episodes)
    values = _find_column(metadata, labels) if isinstance(labels, str) else as_text(labels)
    if len(values) != len(lengths) or not any(values):
        raise InputError(
            f"The labels must have a value for each of the {len(lengths)} episodes, and not all "
            f"may be empty. These have {sum(map(bool, values))} values."
        )
    if (segments := run.styles.segments) is None:
        return agreement_with(values, run.styles.labels, lengths)
    segment_values = [values[episode] for episode in segments.episode]
    return agreement_with(segment_values, segments.style, segments.stop - segments.start)


def _find_column(metadata: Mapping[str, list[str]], name: str) -> list[str]:
    folded = {key.casefold(): key for key in metadata}
    wanted = name.strip().casefold()
    for key in (wanted, wanted.removeprefix("meta_"), f"episode_{wanted}"):
        if key in folded:
            return metadata[name if name in metadata else folded[key]]
    raise InputError(
        f"--labels names {name!r}, but the episodes' metadata has "
        f"{abridged(list(metadata), limit=40) or 'no columns'}."
    )
