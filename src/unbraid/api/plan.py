"""What a job will do, checked in full before any of it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from unbraid.api.algorithms import LEARNERS, METHODS
from unbraid.api.given_styles import (
    is_read_alike,
    require_actions,
    require_same_episodes,
    rereading_note,
)
from unbraid.api.settings import build, flattened, former_names, keys_of, require_known
from unbraid.clustering.base import MAX_STYLES, Clusterer
from unbraid.clustering.em import EM
from unbraid.clustering.styles import Styles
from unbraid.clustering.switching.method import Switching
from unbraid.data.grouping import groups_by
from unbraid.data.groups import Groups
from unbraid.data.options import checked
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.io.given_labels import GivenLabels, is_table, labels_by
from unbraid.learners.advantage import Advantage
from unbraid.learners.base import Learner
from unbraid.learners.bc import BC
from unbraid.training.encoder_pretraining import EncoderPretraining


@dataclass(frozen=True)
class Plan:
    styles: int | Styles | GivenLabels | None
    method: Clusterer
    learner: Learner | None
    encoder: (
        EncoderPretraining | None
    )  # Where there are images, and no styles whose encoder is used.
    seed: int
    env: str | None
    notes: tuple[str, ...]
    groups: Groups | None
    renamed: dict[str, str]  # The settings' stored names, mapped to the names that users see.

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
        """`given` are the arguments that may also stand in `settings`; None is not given."""
        values = flattened(settings or {})
        if isinstance(given.get("styles"), Styles) and "styles" in values:
            raise InputError("The styles are given, so the setting styles cannot be. Remove one.")
        values |= {key: value for key, value in given.items() if value is not None}
        method_kind, of_method = METHODS.chosen(values.get("method", EM.name))
        default = Advantage if data.has_rewards or not learns else BC
        learner_kind, of_learner = LEARNERS.chosen(values.get("learner", default.name))
        prefix = f"{method_kind.name}."
        renamed = former_names(learner_kind) | former_names(method_kind, prefix)
        values = {renamed.get(key, key): value for key, value in values.items()}
        known = ["styles", "method", "learner", "seed", "env"]
        known += [*keys_of(learner_kind), *keys_of(method_kind, prefix)]
        if sees := bool(data.observation_space.images):
            known += keys_of(EncoderPretraining, "encoder.")
        require_known(
            values, known, f"the method {method_kind.name} or the learner {learner_kind.name}"
        )
        of_method = {prefix + key: value for key, value in of_method.items()}
        method = build(method_kind, of_method | values, prefix)
        encoder = build(EncoderPretraining, values, "encoder.")
        learner = build(
            learner_kind, {**(learner_kind.on_images if sees else {}), **of_learner, **values}
        )

        notes: list[str] = []
        styles = values.get("styles")
        if isinstance(styles, Styles):
            require_same_episodes(styles, data)
        groups = _groups(data, group, styles, method)
        data = data.replace(groups=groups)
        keeps_clones = isinstance(styles, Styles) and is_read_alike(styles, data)
        if styles_by is not None:
            styles = _labels(data, styles_by, styles, method)
            notes += styles.notes
        elif isinstance(styles, Styles):
            if not keeps_clones:
                require_actions(styles, data)
                notes.append(rereading_note(styles, data))
            idle = (prefix, "encoder.") if keeps_clones else (prefix,)
            if unused := [key for key in values if key.startswith(idle)]:
                notes.append(f"The styles are given, so these do nothing: {', '.join(unused)}.")
        else:
            styles = checked("The number of styles", styles, Annotated[int, Meta(ge=1)] | None)
            method.check(data, styles)
        if not learns:
            if unused := [key for key in values if key in ("env", *keys_of(learner_kind))]:
                notes.append(f"Only fit uses these settings: {', '.join(unused)}.")
        elif learner.needs_continuous and data.action_kind != "continuous":
            raise InputError(
                f"The learner {learner.name} needs continuous actions, and these are "
                f"{data.action_kind}. Use --learner {default.name} or, if they are amounts, "
                "--action-kind continuous."
            )
        elif sees and not learner.takes_images:
            raise InputError(
                f"The learner {learner.name} takes no images. Use --learner {default.name}, or "
                "leave them out with --column NAME=ignore."
            )
        elif not data.has_rewards:
            if learner.needs_rewards:
                raise InputError(
                    f"The learner {learner.name} needs rewards, and the data has none. "
                    "Give a score for each episode with --scores FILE.csv, or use --learner bc."
                )
            notes.append(
                "The data has no rewards, so each style is cloned and none is the best. "
                "--scores FILE.csv gives each episode a score."
            )
        return cls(
            styles=styles,
            method=method,
            learner=learner.with_defaults(data) if learns else None,
            encoder=encoder.with_defaults(data) if sees and not keeps_clones else None,
            seed=checked("The seed", values.get("seed", 0), Annotated[int, Meta(ge=0)]),
            env=checked("The environment", values.get("env"), str | None) if learns else None,
            notes=tuple(notes),
            groups=groups,
            renamed=renamed,
        )


def kept_as_metadata(styles: Any, *columns: Any) -> tuple[str, ...]:
    """The columns that a job names, and those that the job which found its `styles` named."""
    earlier = styles.options.metadata if isinstance(styles, Styles) and styles.options else ()
    named = (each for each in columns if isinstance(each, str) and not is_table(each))
    return tuple(dict.fromkeys([*earlier, *named]))


def _labels(data: Trajectories, styles_by: Any, styles: Any, method: Clusterer) -> GivenLabels:
    if styles is not None:
        other = "--styles-from" if isinstance(styles, Styles) else "--styles"
        raise InputError(f"Give {other} or --styles-by, not both.")
    if not isinstance(method, EM):
        raise InputError(
            f"--styles-by gives the styles, so the method {method.name} has none to find. "
            "Leave --method out."
        )
    return labels_by(data, styles_by, MAX_STYLES)


def _groups(data: Trajectories, group: str | None, styles: Any, method: Clusterer) -> Groups | None:
    """Styles that are reused keep the groups that they were found with."""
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
