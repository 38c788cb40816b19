"""`unbraid demo`: a complete job on the built-in grid game."""

from unbraid.api.job import execute
from unbraid.api.plan import Plan
from unbraid.api.resuming import Output
from unbraid.api.run import Run
from unbraid.data.options import ReadOptions
from unbraid.data.preparing import prepare_log
from unbraid.data.trajectories import Source, Trajectories
from unbraid.envs import GRID_SHOOTING
from unbraid.envs.datasets import DATASETS, encode_dataset
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.io.readers import flat
from unbraid.io.readers.archives import Archive
from unbraid.training.monitor import Monitor

DATA_FILE = "demo-grid.npz"
ROLLOUTS = 500


def run_demo(output: Output, seed: int, monitor: Monitor) -> tuple[Run, float]:
    """Returns the run, and the adjusted Rand index between its styles and the true players."""
    grid = DATASETS["grid"]
    arrays = grid.record(grid.episodes, seed)
    options = ReadOptions(action_kind="discrete")
    data = Trajectories(
        prepare_log(flat.read(Archive(arrays)), options),
        options,
        [Source(str(output.folder.resolve() / DATA_FILE), flat.NAME)],
    )
    plan = Plan.of(data, None, learns=True, seed=seed, env=GRID_SHOOTING)
    rollouts = ((ROLLOUTS, False), (ROLLOUTS, True))
    run = execute(plan, data, output, monitor, rollouts, {DATA_FILE: encode_dataset(arrays)})
    return run, adjusted_rand_index(arrays["episode_label"], run.styles.labels, data.lengths)
