"""The navigation task of the lower-bound paper (appendix E.1), and its two recorded routes."""

from typing import Any

import gymnasium
import numpy as np

SIDE = 30.0
SPEED = 0.2
GOAL = (SIDE, SIDE)
ARRIVED = 0.1
PENALTY_AREA = ((15.0, 0.0), (30.0, 10.0))
STEP_LIMIT = 1000
NOISE = 0.1
ROUTES = (
    ((0, 30), (10, 30), (10, 0), (20, 0), (20, 30), GOAL),
    ((10, 0), (10, 15), (20, 15), (20, 0), (30, 0), GOAL),
)
PIXELS_PER_UNIT = 10


def step_positions(
    positions: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the next positions, the rewards, and whether each position is at the goal."""
    reached = np.clip(positions + np.clip(actions, -SPEED, SPEED), 0, SIDE).astype(np.float32)
    low, high = PENALTY_AREA
    penalised = ((reached >= low) & (reached <= high)).all(-1)
    arrived = np.linalg.norm(reached - GOAL, axis=-1) < ARRIVED
    return reached, np.where(arrived, 0.0, -1.0 - penalised), arrived


class Navigation(gymnasium.Env[np.ndarray, np.ndarray]):
    """The agent crosses a square diagonally. The reward is -1, or -2 in the penalty area."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(0, SIDE, (2,))
        self.action_space = gymnasium.spaces.Box(-SPEED, SPEED, (2,))
        self._path = [np.zeros(2, np.float32)]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._path = [self.np_random.uniform(0, 0.1, 2).astype(np.float32)]
        return self._path[-1].copy(), {"arrived": False}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        position, reward, arrived = step_positions(self._path[-1], np.asarray(action))
        self._path.append(position)
        return position.copy(), float(reward), bool(arrived), False, {"arrived": bool(arrived)}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        size = int(SIDE * PIXELS_PER_UNIT) + 1
        image = np.full((size, size, 3), 255, np.uint8)
        (left, bottom), (right, top) = np.multiply(PENALTY_AREA, PIXELS_PER_UNIT).astype(int)
        image[bottom : top + 1, left : right + 1] = (250, 215, 215)
        image[-8:, -8:] = (40, 160, 70)
        for x, y in (np.array(self._path) * PIXELS_PER_UNIT).astype(int):
            image[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = (30, 90, 200)
        return image[::-1].copy()


def record_navigation(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Returns walks between subgoals, by the lower-bound paper's equation 15 and algorithm 1."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(episodes) % len(ROUTES))
    subgoals, legs = np.array(ROUTES)[labels], np.zeros(episodes, int)
    active = np.arange(episodes)
    positions = rng.uniform(0, 0.1, (episodes, 2)).astype(np.float32)
    rows = []
    for step in range(1, STEP_LIMIT + 1):
        targets = subgoals[active, legs[active]]
        noisy = np.clip(targets - positions, -SPEED, SPEED) + rng.normal(0, NOISE, positions.shape)
        actions = noisy.clip(-SPEED, SPEED).astype(np.float32)
        reached, rewards, arrived = step_positions(positions, actions)
        timeouts = ~arrived & (step == STEP_LIMIT)
        rows.append((active, positions, actions, np.float32(rewards), arrived, timeouts))
        legs[active] += np.linalg.norm(reached - targets, axis=1) < ARRIVED
        active, positions = active[~arrived], reached[~arrived]
    episode_ids, *columns = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(episode_ids, kind="stable")
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    arrays = {name: column[order] for name, column in zip(names, columns, strict=True)}
    return {**arrays, "episode_label": labels}
