"""Validating everything that a job will do, before any training starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from unbraid.api import reuse
from unbraid.api.algorithms import LEARNERS, METHODS
from unbraid.api.evaluate import given_env
from unbraid.api.settings import (
    build,
    flatten,
    former_names,
    rename_keys,
    require_known,
    setting_names,
)
from unbraid.clustering.base import MAX_STYLES, Clusterer
from unbraid.clustering.em import EM
from unbraid.clustering.styles import Styles
from unbraid.clustering.switching.method import Switching
from unbraid.data.metadata import groups_by
from unbraid.data.options import convert_option
from unbraid.data.trajectories import Groups, Trajectories
from unbraid.errors import InputError
from unbraid.io.given_labels import GivenLabels, is_table, resolve_labels
from unbraid.learners.advantage import Advantage
from unbraid.learners.base import Learner
from unbraid.learners.bc import BC
from unbraid.training.devices import has_accelerator
from unbraid.training.encoder_pretraining import EncoderPretraining


@dataclass(frozen=True)
class Plan:
    styles: int | Styles | GivenLabels | None
    method: Clusterer
    learner: Learner | None
    # The learner as it was given, if the kind of policy is left to the job. Defaults depend on it.
    undecided: BC | None
    encoder: EncoderPretraining | None  # This is None unless an image encoder must be trained.
    seed: int
    env: str | None
    notes: tuple[str, ...]
    groups: Groups | None
    renamed: dict[str, str]  # This maps the settings' stored names to their current names.
    defaulted: frozenset[str]  # The learner's settings that were not given.
    hidden: np.ndarray | None = None  # Flags the episodes that must not shape the styles.

    @classmethod
    def of(
        cls,
        data: Trajectories,
        settings: Mapping[str, Any] | None,
        learns: bool,
        group: str | None = None,
        styles_by: Any = None,
        **given: Any,
    ) -> "Plan":
        """Returns a valid plan. Each of `given` overrides `settings`, unless it is None."""
        values = flatten(settings or {})
        if isinstance(given.get("styles"), Styles) and "styles" in values:
            raise InputError("Give either existing styles or the setting styles, not both.")
        values |= {key: value for key, value in given.items() if value is not None}
        method_kind, method_values = METHODS.resolve(values.get("method", EM.name))
        default = Advantage if data.has_rewards or not learns else BC
        learner_kind, learner_values = LEARNERS.resolve(values.get("learner", default.name))
        prefix = f"{method_kind.name}."
        renamed = former_names(learner_kind) | former_names(method_kind, prefix)
        values = rename_keys(values, renamed)
        known = ["styles", "method", "learner", "seed", "env"]
        known += [*setting_names(learner_kind), *setting_names(method_kind, prefix)]
        if has_images := bool(data.observation_space.images):
            known += setting_names(EncoderPretraining, "encoder.")
        owners = f"the method {method_kind.name} or the learner {learner_kind.name}"
        if "policy" in values and "policy" not in known:
            raise InputError(
                f"The learner {learner_kind.name} has no choice of policy. Leave --policy out, or "
                "use --learner advantage or bc."
            )
        require_known(values, known, owners)
        method_values = {prefix + key: value for key, value in method_values.items()}
        method = build(method_kind, method_values | values, prefix)
        encoder = build(EncoderPretraining, values, "encoder.")
        defaults = dict(learner_kind.on_accelerator if has_accelerator() else {})
        defaults |= learner_kind.on_images if has_images else {}
        learner = build(learner_kind, defaults | {**learner_values, **values})

        notes: list[str] = []
        styles = values.get("styles")
        if isinstance(styles, Styles):
            reuse.require_same_episodes(styles, data)
        groups = _groups(data, group, styles, method)
        data = data.replace(groups=groups)
        keeps_clones = isinstance(styles, Styles) and reuse.clones_fit(styles, data)
        if styles_by is not None:
            styles = _labels(data, styles_by, styles, method)
            notes += styles.notes
        elif isinstance(styles, Styles):
            if not keeps_clones:
                reuse.require_actions(styles, data)
                notes.append(reuse.rereading_note(styles, data))
            ignored = (prefix, "encoder.") if keeps_clones else (prefix,)
            if unused := [key for key in values if key.startswith(ignored)]:
                notes.append(f"The styles are given, so these do nothing: {', '.join(unused)}.")
        else:
            styles = convert_option(
                "The number of styles", styles, Annotated[int, Meta(ge=1)] | None
            )
            method.check(data, styles)
        if learns:
            notes += _check_learner(learner, data, default.name)
        elif unused := [key for key in values if key in ("env", *setting_names(learner_kind))]:
            notes.append(f"Only fit uses these settings: {', '.join(unused)}.")
        env = values.get("env") if learns else None
        return cls(
            styles=styles,
            method=method,
            learner=learner.with_defaults(data) if learns else None,
            undecided=_undecided(learner),
            encoder=encoder.with_defaults(data) if has_images and not keeps_clones else None,
            seed=convert_option("The seed", values.get("seed", 0), Annotated[int, Meta(ge=0)]),
            env=given_env(convert_option("The environment", env, str | None)),
            notes=tuple(notes),
            groups=groups,
            renamed=renamed,
            defaulted=frozenset(setting_names(learner_kind)) - {*learner_values, *values},
        )


def metadata_columns(styles: Any, *columns: Any) -> tuple[str, ...]:
    """Returns the columns to read as metadata, including those of a run with reused `styles`."""
    earlier = styles.options.metadata if isinstance(styles, Styles) and styles.options else ()
    named = (name for name in columns if isinstance(name, str) and not is_table(name))
    return tuple(dict.fromkeys([*earlier, *named]))


def _undecided(learner: Learner) -> BC | None:
    if isinstance(learner, BC) and learner.chooses_policy and not learner.policy:
        return learner
    return None


def _check_learner(learner: Learner, data: Trajectories, default: str) -> list[str]:
    """Refuses data that the learner cannot train on, and returns any notes."""
    if learner.needs_continuous and data.action_kind != "continuous":
        raise InputError(
            f"The learner {learner.name} needs continuous actions, and these are "
            f"{data.action_kind}. Use --learner {default} or, if they are continuous values, "
            "--action-kind continuous."
        )
    if data.observation_space.images and not learner.takes_images:
        raise InputError(
            f"The learner {learner.name} takes no images. Use --learner {default}, or "
            "leave them out with --column NAME=ignore."
        )
    if data.has_rewards:
        return []
    if learner.needs_rewards:
        raise InputError(
            f"The learner {learner.name} needs rewards, and the data has none. "
            "Give a score for each episode with --scores FILE.csv, or use --learner bc."
        )
    return [
        "The data has no rewards, so each style is cloned and none is the best. "
        "--scores FILE.csv gives each episode a score."
    ]


def _labels(data: Trajectories, styles_by: Any, styles: Any, method: Clusterer) -> GivenLabels:
    if styles is not None:
        other = "--styles-from" if isinstance(styles, Styles) else "--styles"
        raise InputError(f"Give {other} or --styles-by, not both.")
    if not isinstance(method, EM):
        raise InputError(
            f"--styles-by gives the styles, so the method {method.name} has none to find. "
            "Leave --method out."
        )
    return resolve_labels(data, styles_by, MAX_STYLES)


def _groups(data: Trajectories, group: str | None, styles: Any, method: Clusterer) -> Groups | None:
    """Returns the groups. Reused styles keep the groups that they were found with."""
    asked = None if group is None else groups_by(data, group)
    if isinstance(styles, Styles):
        kept = styles.groups
        if asked and not (kept and np.array_equal(asked.of_episodes, kept.of_episodes)):
            how = f"with other groups, by {kept.column}" if kept else "without --group"
            raise InputError(
                f"Those styles were found {how}, so the episodes of one {asked.column} may differ "
                "in style. Leave --group out, or find the styles again with it."
            )
        return asked or kept
    if asked and isinstance(method, Switching):
        raise InputError(
            "--group gives all of a player's episodes one style, and the method switching lets "
            "it change within an episode. Leave one of them out."
        )
    return asked
