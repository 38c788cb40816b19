"""The one-state problem of the lower-bound paper (section 3): find the best of many actions."""

from typing import Any

import gymnasium
import numpy as np

BEST_ACTION = np.eye(6)[0]
DISCOUNT = 0.9
STEP_LIMIT = 100
ACTION_LIMIT = 10.0


def reward_of(actions: np.ndarray) -> np.ndarray:
    return np.exp(-((actions - BEST_ACTION) ** 2).sum(-1) / 2)


class OneState(gymnasium.Env[np.ndarray, np.ndarray]):
    """The state never changes. `info` holds the discounted reward, which sums to at most 10."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(-1, 1, (1,))
        self.action_space = gymnasium.spaces.Box(-ACTION_LIMIT, ACTION_LIMIT, BEST_ACTION.shape)
        self._steps, self._reward = 0, 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, self._reward = 0, 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._reward = float(reward_of(np.asarray(action)))
        info = {"discounted": DISCOUNT**self._steps * self._reward}
        self._steps += 1
        return np.zeros(1, np.float32), self._reward, False, False, info

    def render(self) -> Any:
        """Draws a bar whose length is the last reward."""
        if self.render_mode is None:
            return None
        image = np.full((20, 200, 3), 255, np.uint8)
        image[:, : round(200 * self._reward)] = (30, 90, 200)
        return image


def record_one_state(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Returns flat arrays of standard normal actions, all of one style."""
    steps = episodes * STEP_LIMIT
    actions = np.random.default_rng(seed).normal(size=(steps, len(BEST_ACTION))).astype(np.float32)
    return {
        "observations": np.zeros((steps, 1), np.float32),
        "actions": actions,
        "rewards": reward_of(actions).astype(np.float32),
        "terminals": np.zeros(steps, bool),
        "timeouts": np.arange(steps) % STEP_LIMIT == STEP_LIMIT - 1,
        "episode_label": np.zeros(episodes, int),
    }
