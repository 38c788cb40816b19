"""d3rlpy 1's `MDPDataset.dump`: `episode_terminals` marks every stop, `terminals` the true ends."""

from dataclasses import replace

from unbraid.data.arrays import log_from_arrays
from unbraid.data.log import Log
from unbraid.data.readers.archives import Archive
from unbraid.data.readers.flat import require

NAME = "d3rlpy 1"


def recognises(archive: Archive) -> bool:
    return "episode_terminals" in archive or "discrete_action" in archive


def read(archive: Archive) -> Log:
    require(archive, "observations", "actions", "rewards", "terminals")
    log = log_from_arrays(
        archive["observations"],
        archive["actions"],
        rewards=archive["rewards"],
        terminals=archive["terminals"],
        timeouts=archive["episode_terminals" if "episode_terminals" in archive else "terminals"],
    )
    if "discrete_action" not in archive:
        return log
    discrete = archive["discrete_action"].any()
    return replace(log, declared_kind="discrete" if discrete else "continuous")
