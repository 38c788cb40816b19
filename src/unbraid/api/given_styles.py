"""Styles that are not searched for: an earlier run's, or the user's own labels."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from unbraid.clustering.em import EM
from unbraid.clustering.given import styles_from_labels
from unbraid.clustering.styles import Styles
from unbraid.data.stores.array_store import MIN_BUDGET
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.io.given_labels import GivenLabels
from unbraid.io.readers import read_with_log
from unbraid.training.monitor import Monitor

# The fields of `Styles` that hold however the episodes are read.
FINDINGS = ("posterior", "method", "settings", "timeline", "transitions", "tree", "names")
FLAGS = {"columns": "--column", "angles": "--no-angles"}


def is_read_alike(styles: Styles, data: Trajectories) -> bool:
    """Whether the styles' own clones fit the data."""
    clone = styles.clones[0]
    ours = styles.fingerprint, clone.observation_space, clone.action_space
    return ours == (data.fingerprint, data.observation_space, data.action_space)


def require_same_episodes(styles: Styles, data: Trajectories) -> None:
    """As the styles' options read the data, it must have the styles' fingerprint."""
    cause = ""
    try:
        same = styles.fingerprint in data.fingerprints or _is_same_when_reread(styles, data)
    except InputError as error:
        same, cause = False, f" With the options of those styles, it cannot be read: {error}"
    if not same:
        raise InputError(
            "Those styles were found in other data. Give the same files in the same order, with "
            "the same --episode-length, or find this data's own styles. To carry labels over by "
            f"episode id, use --styles-by RUN/episodes.csv.{cause}"
        )


def _is_same_when_reread(styles: Styles, data: Trajectories) -> bool:
    paths = [source.path for source in data.sources]
    if not (styles.options and paths and data.episodes == len(styles.posterior)):
        return False
    # From disk, since the data itself may have taken up the budget.
    then, _ = read_with_log(paths, styles.options, inherited=True, memory=MIN_BUDGET)
    alike = np.array_equal(then.lengths, data.lengths) and then.episode_ids == data.episode_ids
    return alike and then.fingerprint == styles.fingerprint


def require_actions(styles: Styles, data: Trajectories) -> None:
    """Other options may leave a style with none."""
    pieces, of_pieces = styles.segmented(data)
    for style in np.setdiff1d(np.arange(styles.count), of_pieces.labels[pieces.has_actions]):
        raise InputError(
            f"As the logs are read now, style {style} has no action to clone. Change "
            "--missing-action, or find the styles again."
        )


def rereading_note(styles: Styles, data: Trajectories) -> str:
    """It names the options, since one may have been forgotten."""
    then, now = (structs.asdict(each) for each in (styles.options or data.options, data.options))
    keys = [key for key in now if then[key] != now[key] and key not in ("images", "metadata")]
    changed = [FLAGS.get(key, f"--{key.replace('_', '-')}") for key in keys]
    which = f" The options differ in {', '.join(changed)}." if changed else ""
    return (
        f"The episodes are not read as they were for those styles.{which} Each episode keeps its "
        "style, and the styles are cloned again."
    )


def cloned_again(
    styles: Styles, data: Trajectories, rng: np.random.Generator, monitor: Monitor
) -> Styles:
    """The same styles of the same episodes, with clones that take the data as it is read now."""
    pieces, of_pieces = styles.segmented(data)
    fitted = styles_from_labels(pieces, of_pieces.labels, EM(), rng, monitor)
    return replace(
        fitted,
        fingerprint=data.fingerprint,
        # Where styles switch, the tempering goes with the transitions.
        e_step=styles.e_step if styles.timeline else fitted.e_step,
        **{name: getattr(styles, name) for name in FINDINGS},
    )


def labelled_styles(
    given: GivenLabels, data: Trajectories, method: EM, rng: np.random.Generator, monitor: Monitor
) -> Styles:
    return replace(styles_from_labels(data, given.labels, method, rng, monitor), names=given.names)
