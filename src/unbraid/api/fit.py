"""`cluster` and `fit`, the Python functions that start a job."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from unbraid.api.job import execute
from unbraid.api.plan import Plan, metadata_columns
from unbraid.api.resuming import Output
from unbraid.api.run import Run
from unbraid.api.sources import as_list
from unbraid.api.subsets import read_subset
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
    episodes: Run | PathLike | ArrayLike | None = None,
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
    """Finds the styles in `data`, and clones each one. `fit` describes the arguments."""
    return _run_job(**locals(), learns=False).styles


def fit(
    data: Trajectories | PathLike,
    *,
    out: PathLike | None = None,
    episodes: Run | PathLike | ArrayLike | None = None,
    styles: int | Styles | None = None,
    styles_by: PathLike | ArrayLike | None = None,
    group: str | None = None,
    method: str | Clusterer | None = None,
    learner: str | Learner | None = None,
    policy: str | None = None,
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
        out: The folder to write the run to. Without it, nothing is written.
        episodes: The only episodes to use: a run, its folder, its `episodes.csv` with a column
            `keep`, or True or False for each episode. By default, all are used.
        styles: The number of styles, or the result of `cluster` on the same episodes. By default,
            statistical tests choose the number.
        styles_by: Your own labels, to use as the styles: a metadata column, a CSV file such as an
            edited `episodes.csv`, or one label per episode. Strings become the styles' names.
            An unlabelled episode is assigned to the style that fits it best.
        group: The metadata column that names each episode's player or operator. A group's
            episodes share a style, and their evidence is pooled.
        method: "em" (the default), "vq", "hard-em", "infogail", "kmeans" or, for styles that change
            within an episode, "switching". It can also be an installed name or a `Clusterer`.
        learner: "advantage" (the default), "bc" (the default without rewards), "awr", "iql", "cql"
            or, for continuous actions, "lower-bound", "td3-bc", "svr", "bcq", "bear" or "mcq". It
            can also be an installed name or a `Learner`. Both classes are in `unbraid.extend`.
        policy: The kind of policy that "advantage" and "bc" train: "mlp", "flow" (chunks of
            continuous actions) or "recurrent" (with memory). By default, the data decides.
        steps: The number of gradient steps for the policies. The default depends on the data size.
        seed: The random seed, 0 by default. On one machine, the same seed gives the same run.
        env: A Gymnasium id to roll out the finished policies in. It does not affect training.
        settings: Keys from docs/settings.md, such as `{"hidden": (128, 128), "em.rank": 4}`.
        overwrite: Whether to replace a run that is in `out`.
        resume: Whether to continue from any checkpoint in `out`. A finished run is just loaded.
        progress: Whether to show progress bars and notes on standard error.
        callback: A function that receives each record of `metrics.jsonl`: a dict with `stage` and,
            during training, `step` and `loss`. A resumed job repeats the earlier records.
        log: "tensorboard", "wandb" or a list of both, to send those records there too.
    """
    return _run_job(**locals(), learns=True)


def _run_job(
    data: Trajectories | PathLike,
    episodes: Any,
    out: PathLike | None,
    overwrite: bool,
    resume: bool,
    log: str | Sequence[str] | None,
    progress: bool,
    callback: Any,
    **arguments: Any,
) -> Run:
    """Takes all the arguments of `cluster` or `fit`. Those not named here go to `Plan.of`."""
    output, monitor = Output.of(out, overwrite, resume, log), Monitor.of(progress, callback)
    styles = arguments["styles"]
    metadata = metadata_columns(styles, arguments["group"], arguments["styles_by"])
    # Read the logs as the earlier run did, because its clones depend on that.
    before = styles.options if isinstance(styles, Styles) else None
    inherited = {"angles": before.angles, "corrects": before.corrects} if before else {}
    options = ReadOptions.of(metadata=metadata, **inherited)
    if episodes is not None:
        given = data if isinstance(data, Trajectories) else as_list(data)
        outputs = [output] if output else []
        data, arguments = read_subset(given, options, None, episodes, outputs, arguments, monitor)
    elif not isinstance(data, Trajectories):
        data, _ = read_with_log(as_list(data), options)
    plan = Plan.of(data, **arguments)
    return execute(plan, data, output, monitor)
