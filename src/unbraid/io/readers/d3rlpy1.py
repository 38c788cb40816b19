"""d3rlpy 1's `MDPDataset.dump`: `episode_terminals` marks every stop, `terminals` the true ends."""

from dataclasses import replace

from unbraid.data.log import Log
from unbraid.io.readers import flat
from unbraid.io.readers.archives import Archive

NAME = "d3rlpy 1"


def recognises(archive: Archive) -> bool:
    return "episode_terminals" in archive or "discrete_action" in archive


def read(archive: Archive) -> Log:
    spellings = flat.SPELLINGS | {"timeouts": ("episode_terminals", "timeouts")}
    log = flat.read(archive, spellings, known=("discrete_action", "version"))
    if "discrete_action" not in archive:
        return log
    discrete = bool(archive["discrete_action"].any())
    return replace(log, actions=tuple(replace(each, discrete=discrete) for each in log.actions))
