"""The built-in environments. Importing this package registers them with Gymnasium."""

import gymnasium

from unbraid.envs import arena, navigation, one_state

__all__: list[str] = []

ARENA = "unbraid/Arena-v0"
GRID_SHOOTING = "unbraid/GridShooting-v0"
NAVIGATION = "unbraid/Navigation-v0"
ONE_STATE = "unbraid/OneState-v0"

gymnasium.register(ARENA, "unbraid.envs.arena:Arena", max_episode_steps=arena.STEP_LIMIT)
gymnasium.register(GRID_SHOOTING, entry_point="unbraid.envs.grid:GridShooting")
gymnasium.register(
    NAVIGATION, "unbraid.envs.navigation:Navigation", max_episode_steps=navigation.STEP_LIMIT
)
gymnasium.register(
    ONE_STATE, "unbraid.envs.one_state:OneState", max_episode_steps=one_state.STEP_LIMIT
)
