"""The two jobs that Python users start."""

from collections.abc import Mapping
from typing import Any

from unbraid.clustering.styles import Styles
from unbraid.data.readers import PathLike, read
from unbraid.data.trajectories import Trajectories
from unbraid.job import carry_out
from unbraid.plan import Plan
from unbraid.resuming import Output
from unbraid.run import Run
from unbraid.training.monitor import Monitor


def cluster(
    data: Trajectories | PathLike,
    *,
    styles: int | None = None,
    method: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = True,
) -> Styles:
    """Finds the styles in `data`. The arguments are those of `fit`."""
    data = _opened(data)
    plan = Plan.of(data, settings, learns=False, styles=styles, method=method, seed=seed)
    return carry_out(plan, data, Output.of(out, overwrite, resume), Monitor.of(progress)).styles


def fit(
    data: Trajectories | PathLike,
    *,
    out: PathLike | None = None,
    styles: int | Styles | None = None,
    method: str | None = None,
    learner: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    env: str | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = True,
) -> Run:
    """Finds the styles in `data`, and trains a policy for each.

    Args:
        out: the folder to write the run to. Without it nothing is written.
        styles: their number, or what `cluster` found in the same data. By default it is found.
        method: the clusterer, "em" (the default), "vq", "hard-em", "infogail", "kmeans" or, for
            styles that change within an episode, "switching".
        learner: "advantage", "bc", "awr", "iql", "cql" or, for continuous actions, "lower-bound",
            "td3-bc" or "svr". The default is the first, or "bc" without rewards.
        steps: gradient steps for the policies. By default they follow from the data's size.
        seed: 0 by default. On one machine, the same seed gives the same run.
        env: a Gymnasium id to play the finished policies in. It never affects them.
        settings: any of docs/settings.md, such as `{"hidden": (128, 128), "em.rank": 4}`.
        overwrite: replace a run that is in `out`.
        resume: go on from the checkpoint in `out`, if it has one; a finished run is just loaded.
        progress: show bars and notes on standard error.
    """
    data = _opened(data)
    given = {"styles": styles, "method": method, "learner": learner, "steps": steps}
    plan = Plan.of(data, settings, learns=True, seed=seed, env=env, **given)
    return carry_out(plan, data, Output.of(out, overwrite, resume), Monitor.of(progress))


def _opened(data: Trajectories | PathLike) -> Trajectories:
    return data if isinstance(data, Trajectories) else read(data)
