"""The built-in environments. Importing this package registers them with Gymnasium."""

from collections.abc import Iterable

import gymnasium

from unbraid.envs import arena, navigation, one_state
from unbraid.envs.grid_terms import GRID_VOCABULARY
from unbraid.envs.vocabulary import Vocabulary

__all__: list[str] = []

ARENA = "unbraid/Arena-v0"
GRID_SHOOTING = "unbraid/GridShooting-v0"
NAVIGATION = "unbraid/Navigation-v0"
ONE_STATE = "unbraid/OneState-v0"
VOCABULARIES = {GRID_SHOOTING: GRID_VOCABULARY}

gymnasium.register(ARENA, "unbraid.envs.arena:Arena", max_episode_steps=arena.STEP_LIMIT)
gymnasium.register(GRID_SHOOTING, entry_point="unbraid.envs.grid:GridShooting")
gymnasium.register(
    NAVIGATION, "unbraid.envs.navigation:Navigation", max_episode_steps=navigation.STEP_LIMIT
)
gymnasium.register(
    ONE_STATE, "unbraid.envs.one_state:OneState", max_episode_steps=one_state.STEP_LIMIT
)


def find_vocabulary(env_ids: Iterable[str]) -> Vocabulary | None:
    """Returns the first vocabulary that the environments declare. An id may start `module:`."""
    names = (env_id.split(",")[0].rpartition(":")[2].strip() for env_id in env_ids)
    return next((VOCABULARIES[name] for name in names if name in VOCABULARIES), None)
