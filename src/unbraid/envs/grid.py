"""The grid shooting game of SORL (Mao et al., 2024, section 5.3). Rules: docs/grid.md."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

Cell = tuple[int, int]

SIZE = 9
STEP_LIMIT = 100
COOLDOWN = 5
HIT_REWARD = 10.0
STAR_REWARD = 1.0
OPPONENT_SHOOT_CHANCE = 0.1
STAR_CELLS = ((4, 4), (0, 8), (8, 0))
DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))
STAY, MOVES, SHOTS = 0, (1, 2, 3, 4), (5, 6, 7, 8)
ACTION_NAMES = (
    "stay",
    *(f"{verb} {way}" for verb in ("move", "shoot") for way in ("+x", "+y", "-x", "-y")),
)
CELL_PIXELS = 32


@dataclass
class Fighter:
    cell: Cell
    cooldown: int = 0
    total: float = 0.0


def moved(cell: Cell, move: int) -> Cell:
    """Where a move leads; a wall stops it."""
    dx, dy = DIRECTIONS[MOVES.index(move)]
    return min(max(cell[0] + dx, 0), SIZE - 1), min(max(cell[1] + dy, 0), SIZE - 1)


def hitting_shots(shooter: Cell, target: Cell) -> list[int]:
    """The shots that would hit: none, one, or all four from the same cell."""
    x, y = target[0] - shooter[0], target[1] - shooter[1]
    return [
        shot
        for shot, (dx, dy) in zip(SHOTS, DIRECTIONS, strict=True)
        if x * dy == y * dx and x * dx + y * dy >= 0
    ]


def cells_of(observations: np.ndarray) -> np.ndarray:
    """The cells of the player, the opponent and the star, shaped (..., 3, 2)."""
    one_hots = observations[..., : 6 * SIZE].reshape(*observations.shape[:-1], 3, 2, SIZE)
    return one_hots.argmax(-1)


class GridShooting(gymnasium.Env[np.ndarray, int]):
    """Shoot the opponent for 10 and the win, or collect stars for 1 each."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (6 * SIZE + 2,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(ACTION_NAMES))  # type: ignore[assignment]
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.player = Fighter((0, 0))
        self.opponent = Fighter((SIZE - 1, SIZE - 1))
        self.star: Cell = STAR_CELLS[self.np_random.integers(len(STAR_CELLS))]
        self.steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action, reply = int(action), self._opponent_action()
        if not 0 <= action < len(ACTION_NAMES):
            raise ValueError(f"Actions are 0 to {len(ACTION_NAMES) - 1}, not {action}.")
        hit = self._shoot(self.player, self.opponent, action)
        was_hit = self._shoot(self.opponent, self.player, reply)
        ended = hit or was_hit
        collected = not ended and self._move_both(action, reply)
        self.steps += 1
        timed_out = not ended and self.steps >= STEP_LIMIT
        won = (hit and not was_hit) or (timed_out and self.player.total > self.opponent.total)
        shoot, star = HIT_REWARD * hit, STAR_REWARD * collected
        info = {"shoot": shoot, "star": star, "won": won}
        return self._observation(), shoot + star, ended, timed_out, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        picture = np.full((SIZE, CELL_PIXELS, SIZE, CELL_PIXELS, 3), 200, np.uint8)
        picture[:, 1:-1, :, 1:-1] = 250
        for (x, y), margin, colour in (
            (self.star, 3, (240, 190, 30)),
            (self.opponent.cell, 6, (210, 70, 60)),
            (self.player.cell, 9, (40, 110, 200)),
        ):
            picture[SIZE - 1 - y, margin:-margin, x, margin:-margin] = colour
        return picture.reshape(SIZE * CELL_PIXELS, SIZE * CELL_PIXELS, 3)

    def _opponent_action(self) -> int:
        choices: tuple[int, ...] | list[int] = MOVES
        if self.opponent.cooldown == 0 and self.np_random.random() < OPPONENT_SHOOT_CHANCE:
            choices = hitting_shots(self.opponent.cell, self.player.cell) or SHOTS
        return choices[self.np_random.integers(len(choices))]

    def _shoot(self, shooter: Fighter, target: Fighter, action: int) -> bool:
        if action not in SHOTS or shooter.cooldown > 0:
            return False
        shooter.cooldown = COOLDOWN
        return action in hitting_shots(shooter.cell, target.cell)

    def _move_both(self, action: int, reply: int) -> bool:
        """Moves the fighters, and says whether the player took the star."""
        for fighter, choice in ((self.player, action), (self.opponent, reply)):
            if choice in MOVES:
                fighter.cell = moved(fighter.cell, choice)
                fighter.cooldown = max(fighter.cooldown - 1, 0)
            if fighter.cell == self.star:
                fighter.total += STAR_REWARD
        collected = self.player.cell == self.star
        if self.star in (self.player.cell, self.opponent.cell):
            others = [cell for cell in STAR_CELLS if cell != self.star]
            self.star = others[self.np_random.integers(len(others))]
        return collected

    def _observation(self) -> np.ndarray:
        observation = np.zeros(6 * SIZE + 2, np.float32)
        for slot, position in enumerate((*self.player.cell, *self.opponent.cell, *self.star)):
            observation[slot * SIZE + position] = 1
        observation[-2:] = self.player.cooldown / COOLDOWN, self.opponent.cooldown / COOLDOWN
        return observation
