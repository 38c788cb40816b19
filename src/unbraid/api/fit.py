"""The two jobs that Python users start."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from unbraid.api.job import execute
from unbraid.api.plan import Plan, kept_as_metadata
from unbraid.api.resuming import Output
from unbraid.api.run import Run
from unbraid.api.sources import listed
from unbraid.clustering.base import Clusterer
from unbraid.clustering.styles import Styles
from unbraid.data.options import ReadOptions
from unbraid.data.trajectories import Trajectories
from unbraid.io.readers import PathLike, read_with_log
from unbraid.learners.base import Learner
from unbraid.training.monitor import Monitor


def cluster(
    data: Trajectories | PathLike,
    *,
    styles: int | None = None,
    styles_by: PathLike | ArrayLike | None = None,
    group: str | None = None,
    method: str | Clusterer | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = True,
    callback: Callable[[dict[str, Any]], object] | None = None,
    log: str | Sequence[str] | None = None,
) -> Styles:
    """Finds the styles in `data`. The arguments are those of `fit`."""
    data = _opened(data, kept_as_metadata(styles, group, styles_by), styles)
    plan = Plan.of(
        data,
        settings,
        learns=False,
        group=group,
        styles_by=styles_by,
        styles=styles,
        method=method,
        seed=seed,
    )
    return execute(
        plan, data, Output.of(out, overwrite, resume, log), Monitor.of(progress, callback)
    ).styles


def fit(
    data: Trajectories | PathLike,
    *,
    out: PathLike | None = None,
    styles: int | Styles | None = None,
    styles_by: PathLike | ArrayLike | None = None,
    group: str | None = None,
    method: str | Clusterer | None = None,
    learner: str | Learner | None = None,
    steps: int | None = None,
    seed: int | None = None,
    env: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = True,
    callback: Callable[[dict[str, Any]], object] | None = None,
    log: str | Sequence[str] | None = None,
) -> Run:
    """Finds the styles in `data`, and trains a policy for each.

    Args:
        out: the folder to write the run to. Without it nothing is written.
        styles: their number, or what `cluster` found in the same episodes. By default the
            number is found.
        styles_by: your own labels as the styles: a column of the metadata, a CSV file such as an
            edited `episodes.csv`, or a label for each episode. Words become the styles' names.
            Episodes without a label are placed.
        group: a column of the metadata that names each episode's player or operator. A group's
            episodes share a style, and their evidence is pooled.
        method: the clusterer, "em" (the default), "vq", "hard-em", "infogail", "kmeans" or, for
            styles that change within an episode, "switching".
        learner: "advantage", "bc", "awr", "iql", "cql" or, for continuous actions, "lower-bound",
            "td3-bc" or "svr". The default is the first, or "bc" without rewards.
            Either may also be an installed name, or an object of `unbraid.extend`.
        steps: gradient steps for the policies. By default they follow from the data's size.
        seed: 0 by default. On one machine, the same seed gives the same run.
        env: a Gymnasium id to play the finished policies in. It never affects them.
        settings: any of docs/settings.md, such as `{"hidden": (128, 128), "em.rank": 4}`.
        overwrite: replace a run that is in `out`.
        resume: go on from the checkpoint in `out`, if it has one; a finished run is just loaded.
        progress: show bars and notes on standard error.
        callback: is called with each record of `metrics.jsonl` as it is made: a dict with `stage`
            and, in training, `step` and `loss`. A resumed job tells the earlier ones again.
        log: "tensorboard", "wandb", or a list of both, to follow those records there.
    """
    data = _opened(data, kept_as_metadata(styles, group, styles_by), styles)
    given = {"styles": styles, "method": method, "learner": learner, "steps": steps}
    plan = Plan.of(
        data, settings, learns=True, group=group, styles_by=styles_by, seed=seed, env=env, **given
    )
    return execute(
        plan, data, Output.of(out, overwrite, resume, log), Monitor.of(progress, callback)
    )


def _opened(data: Trajectories | PathLike, metadata: tuple[str, ...], styles: Any) -> Trajectories:
    if isinstance(data, Trajectories):
        return data
    # The clones of styles that are reused take angles as they did when they were trained.
    angles = styles.options.angles if isinstance(styles, Styles) and styles.options else None
    return read_with_log(listed(data), ReadOptions.of(metadata=metadata, angles=angles))[0]
