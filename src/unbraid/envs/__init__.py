"""The built-in environments. Importing this package registers them with Gymnasium."""

import gymnasium

__all__: list[str] = []

GRID_SHOOTING = "unbraid/GridShooting-v0"

gymnasium.register(GRID_SHOOTING, entry_point="unbraid.envs.grid:GridShooting")
