"""`unbraid evaluate`: every metric of a run, with or without an environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, to_builtins

from unbraid.api.assess import assess_run
from unbraid.api.sources import own_data
from unbraid.data.fields import as_text
from unbraid.data.options import checked
from unbraid.errors import InputError, abridged
from unbraid.evaluation.agreement import agreement_with
from unbraid.evaluation.scores import PARALLEL, Evaluation
from unbraid.report.verdict import verdict_lines, warning_lines
from unbraid.storage.episodes import read_episodes
from unbraid.storage.results import Results
from unbraid.training.monitor import Monitor

UNPLAYED: dict[str, Any] = {"mean_return": None, "interval": None, "mean_length": None, "info": {}}


class RolloutOptions(Struct, frozen=True):
    env: str | None = None
    episodes: Annotated[int, Meta(ge=1, le=1_000_000)] = 100
    sample: bool = False
    seed: Annotated[int, Meta(ge=0)] = 0
    parallel: Annotated[int, Meta(ge=1, le=1024)] = PARALLEL

    @classmethod
    def of(cls, **given: Any) -> "RolloutOptions":
        """None is not given."""
        values = {key: np.array(each).tolist() for key, each in given.items() if each is not None}
        return checked("The options", values, cls)

    def played(self, run: Results, env: str, monitor: Monitor) -> Evaluation:
        from unbraid.evaluation.rollouts import evaluate

        options = self.episodes, self.sample, self.seed
        return evaluate(run.policies, env, *options, monitor, run.actor, self.parallel)


@dataclass(frozen=True)
class Metrics:
    run: Results
    played: Evaluation | None
    agreement: dict[str, float]

    def as_json(self) -> dict[str, Any]:
        """The keys are those of docs/evaluation.md."""
        run, played, found = self.run, self.played, self.run.manifest.assessment
        estimates = found and found.estimates
        styles = [self._style(style) for style in range(run.styles.count)]
        actor = None
        if run.actor:
            score = to_builtins(played.actor) if played else UNPLAYED
            actor = {
                "style": None,
                "name": None,
                **score,
                "estimate": estimates and estimates.actor,
            }
        held = [each.held_out.overall for each in found.styles if each.held_out] if found else []
        shown = {
            **{
                key: played and getattr(played, key)
                for key in ("env", "episodes", "sample", "seed")
            },
            "styles_are_real": found and found.verdict.real,
            "verdict_status": found and found.verdict.status,
            "candidate_counts": list(found.verdict.candidates) if found else [],
            "verdict": found and " ".join(verdict_lines(run.manifest, found.verdict)),
            "warnings": warning_lines(found.verdict) if found else [],
            "held_out_gain": run.styles.held_out_gain,
            "restart_agreement": found and found.verdict.restart_agreement,
            "quality": played and np.mean([each.mean_return for each in played.styles]).item(),
            "diversity": run.styles.diversity,
            "consistency": sum(held) / len(held) if held else None,
            "skill": played and played.skill,
            "reward_components": played.components if played else [],
            "transport": (source := played or found) and source.transport,
            "discrimination": source and source.discrimination,
            "recorded": found
            and {key: getattr(found, key) for key in ("transport", "discrimination")},
            **self.agreement,
            "splits": list(run.manifest.splits or ()),
            "group": run.styles.groups and run.styles.groups.column,
            "styles": styles,
            "actor": actor,
            "best": run.best,
            "best_policy": actor or (None if run.best is None else styles[run.best]),
        }
        return to_builtins(shown)

    def _style(self, style: int) -> dict[str, Any]:
        record, found = self.run.manifest.styles[style], self.run.manifest.assessment
        own, estimates = found and found.styles[style], found and found.estimates
        return {
            "style": style,
            "name": (names[style] or None) if (names := self.run.styles.names) else None,
            **(to_builtins(self.played.styles[style]) if self.played else UNPLAYED),
            "recorded": {
                "episodes": record.episodes,
                "segments": record.segments or record.episodes,
                "steps": record.steps,
                "mean_return": record.mean_return,
                "interval": own and own.return_interval,
            },
            "estimate": estimates and estimates.policies[style],
            "clone_estimate": estimates and estimates.clones[style],
            "consistency": own and own.held_out,
            "policy_consistency": own and own.policy,
        }


def measure(
    run: Results, playing: RolloutOptions, labels: Any, data: Any, monitor: Monitor
) -> Metrics:
    return measure_in(
        playing.env or remembered_env(run, monitor), run, playing, labels, data, monitor
    )


def measure_in(
    env: str | None, run: Results, playing: RolloutOptions, labels: Any, data: Any, monitor: Monitor
) -> Metrics:
    logs = cache(lambda: own_data(run, data))
    if data is not None:
        logs()
    agreement = {} if labels is None else label_agreement(run, labels)
    played = playing.played(run, env, monitor) if env else None
    try:
        assess_run(run, logs, monitor, estimates=True)
    except InputError as error:
        if not (played or run.manifest.assessment):
            raise
        monitor.note(f"Some metrics are left out. {error}")
    return Metrics(run, played, agreement)


def remembered_env(run: Results, monitor: Monitor) -> str | None:
    """The environment that a run was played in, if it can be made here without an import."""
    env = next((each.env for each in run.manifest.evaluations), None)
    if env is None:
        return None
    from unbraid.evaluation.environments import try_out

    try:
        if ":" in env:
            raise InputError(
                f"This run names the environment {env!r}, and a run folder never decides what is "
                "imported. If you trust that module, pass the name as --env."
            )
        try_out(env, run.manifest.observation_space, run.manifest.action_space)
    except InputError as error:
        if not run.manifest.assessment:
            raise
        monitor.note(f"Nothing is played. {error}")
        return None
    return env


def label_agreement(run: Results, labels: str | Sequence[Any]) -> dict[str, float]:
    if run.data is not None:
        lengths, metadata = run.data.lengths, run.data.metadata
    else:
        assert run.path
        lengths, metadata = read_episodes(run.path, run.manifest.data.episodes)
    values = _column(metadata, labels) if isinstance(labels, str) else as_text(labels)
    if len(values) != len(lengths) or not any(values):
        raise InputError(
            f"The labels must have a value for each of the {len(lengths)} episodes, and not all "
            f"may be empty. These have {sum(map(bool, values))} values."
        )
    if (segments := run.styles.segments) is None:
        return agreement_with(values, run.styles.labels, lengths)
    own = [values[episode] for episode in segments.episode]
    return agreement_with(own, segments.style, segments.stop - segments.start)


def _column(metadata: Mapping[str, list[str]], name: str) -> list[str]:
    folded = {key.casefold(): key for key in metadata}
    wanted = name.strip().casefold()
    for key in (wanted, wanted.removeprefix("meta_"), f"episode_{wanted}"):
        if key in folded:
            return metadata[name if name in metadata else folded[key]]
    raise InputError(
        f"--labels names {name!r}, but the episodes' metadata has "
        f"{abridged(list(metadata), most=40) or 'no columns'}."
    )
