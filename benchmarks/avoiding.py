"""A point-mass model of D3IL's avoiding task (Jia et al., 2024), fitted to its demonstrations.

An observation is the commanded x and y, and then the arm's. An action moves the commanded point.
"""

from typing import Any

import gymnasium
import numpy as np
from scipy.optimize import least_squares

# Each row of obstacles has a y, a radius, and the obstacles' x.
ROWS = ((-0.1, 0.03, (0.5,)), (0.08, 0.025, (0.425, 0.575)), (0.26, 0.025, (0.35, 0.5, 0.65)))
ROD = 0.01
FINISH = 0.35
STEP_LIMIT = 250


class Avoiding(gymnasium.Env):
    """The arm's next move is linear in its last move, its lag and the action."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))
        states, actions, ids = (arrays[key] for key in ("observations", "actions", "episode_id"))
        self._starts = states[np.append(True, ids[1:] != ids[:-1])]
        self._dynamics = _fit_dynamics(states, actions, np.unique(ids, return_counts=True)[1])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state, self._move = self.np_random.choice(self._starts), np.zeros(2)
        self._route: list[int] = []
        self._steps = 0
        return self._state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """The reward is 1 at the finish. `info` has the gap that was taken in each row."""
        commanded, arm = np.split(self._state, 2)
        self._move = np.hstack([self._move, commanded - arm, action]) @ self._dynamics
        self._state, self._steps = (
            np.float32([*commanded + action, *arm + self._move]),
            self._steps + 1,
        )
        x, y = self._state[2:]
        if (row := len(self._route)) < len(ROWS) and y > ROWS[row][0]:
            self._route.append(int(np.searchsorted(ROWS[row][2], x)))
        hit = any(np.hypot(x - at, y - level) < size + ROD for level, size, xs in ROWS for at in xs)
        finished, info = y > FINISH and not hit, {"route": tuple(self._route)}
        return self._state, float(finished), bool(hit or finished), self._steps >= STEP_LIMIT, info


def _fit_dynamics(states: np.ndarray, actions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Fits whole replays of the recorded actions. 94 of the 96 then reach the finish.

    A fit to single steps lets the arm drift, and only 86 replays reach it.
    """
    times = np.arange(lengths.max())
    rows = (lengths.cumsum() - lengths)[:, None] + np.minimum(times, lengths[:, None] - 1)
    commanded, arms = np.split(states[rows].astype(float), 2, axis=2)

    def errors(dynamics: np.ndarray) -> np.ndarray:
        path, move = [arms[:, 0]], np.zeros_like(arms[:, 0])
        for time in times[:-1]:
            inputs = np.hstack([move, commanded[:, time] - path[-1], actions[rows[:, time]]])
            path.append(path[-1] + (move := inputs @ dynamics.reshape(6, 2)))
        return (np.stack(path, 1) - arms)[times < lengths[:, None]].ravel()

    return least_squares(errors, np.kron([[0.7], [0.1], [0.2]], np.eye(2)).ravel()).x.reshape(6, 2)
