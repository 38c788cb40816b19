"""A keyboard game in a square arena: pick up coins, and strike a monster or keep away from it."""

from typing import Any

import gymnasium
import numpy as np

COLUMNS = ("x", "y", "coin_x", "coin_y", "monster_x", "monster_y")
KEYS = ("none", "left", "right", "down", "up", "strike")
NONE, STRIKE = 0, 5
DIRECTIONS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)])
SPEED = 0.025
MONSTER_SPEED = 0.005
TOUCH = 0.1
REACH = 0.15
COIN_REWARD, STRIKE_REWARD, BITE_REWARD = 1.0, 2.0, -1.0
STEP_LIMIT = 400
PIXELS = 240


class Arena(gymnasium.Env[np.ndarray, int]):
    """A coin that is taken, and a monster that is struck or has bitten, appear again elsewhere."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (len(COLUMNS),), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(KEYS))  # type: ignore[assignment]
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._places = self.np_random.random((1, 3, 2))
        return observed(self._places)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= int(action) < len(KEYS):
            raise ValueError(f"Actions are 0 to {len(KEYS) - 1}, not {action}.")
        self._places, parts = advanced(self._places, np.array([int(action)]), self.np_random)
        info = dict(zip(("coins", "strikes", "bites"), parts[0].tolist(), strict=True))
        return observed(self._places)[0], float(parts.sum()), False, False, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        picture = np.full((PIXELS, PIXELS, 3), 245, np.uint8)
        rows, columns = np.indices((PIXELS, PIXELS)) / PIXELS
        colours = (40, 110, 200), (240, 190, 30), (210, 70, 60)
        for (x, y), colour in zip(self._places[0], colours, strict=True):
            picture[np.hypot(columns - x, 1 - rows - y) < TOUCH / 2] = colour
        return picture


def observed(places: np.ndarray) -> np.ndarray:
    return places.reshape(len(places), -1).round(3).astype(np.float32)


def advanced(
    places: np.ndarray, keys: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One tick of many games. `places` is [game, player or coin or monster, x or y].

    Also gives each game's rewards for a coin, a strike and a bite.
    """
    player, coin, monster = places.transpose(1, 0, 2)
    player = (player + SPEED * DIRECTIONS[keys]).clip(0, 1)
    distance = np.linalg.norm(player - monster, axis=1)
    taken = np.linalg.norm(player - coin, axis=1) < TOUCH
    struck = (keys == STRIKE) & (distance < REACH)
    bitten = ~struck & (distance < TOUCH / 2)
    monster = monster + MONSTER_SPEED * (player - monster) / np.maximum(distance, TOUCH)[:, None]
    new_coin, new_monster = rng.random((2, *player.shape))
    coin = np.where(taken[:, None], new_coin, coin)
    monster = np.where((struck | bitten)[:, None], new_monster, monster)
    rewards = np.column_stack([COIN_REWARD * taken, STRIKE_REWARD * struck, BITE_REWARD * bitten])
    return np.stack([player, coin, monster], 1), rewards
