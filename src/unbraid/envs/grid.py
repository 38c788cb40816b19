"""The grid shooting game of SORL (Mao et al., 2024, section 5.3), and its scripted players.

See docs/environments.md for the rules.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any, NamedTuple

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
N_ACTIONS = 9
CELL_PIXELS = 32
EPSILON_RANGE = (0.1, 0.6)  # The range of the fraction of random actions in a game.
TURN_STEPS = (20, 50)  # The range of a turn's length, when the players take turns.


@dataclass
class Fighter:
    cell: Cell
    cooldown: int = 0
    total: float = 0.0


def next_cell(cell: Cell, move: int) -> Cell:
    dx, dy = DIRECTIONS[MOVES.index(move)]
    return min(max(cell[0] + dx, 0), SIZE - 1), min(max(cell[1] + dy, 0), SIZE - 1)


def hitting_shots(shooter: Cell, target: Cell) -> list[int]:
    """Returns the shots that would hit. All four hit a target in the same cell."""
    x, y = target[0] - shooter[0], target[1] - shooter[1]
    return [
        shot
        for shot, (dx, dy) in zip(SHOTS, DIRECTIONS, strict=True)
        if x * dy == y * dx and x * dx + y * dy >= 0
    ]


def cells_of(observations: np.ndarray) -> np.ndarray:
    """Returns the cells of the player, the opponent and the star, with the shape (..., 3, 2)."""
    one_hots = observations[..., : 6 * SIZE].reshape(*observations.shape[:-1], 3, 2, SIZE)
    return one_hots.argmax(-1)


class GridShooting(gymnasium.Env[np.ndarray, int]):
    """A hit gives a reward of 10 and wins the game. A star gives a reward of 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (6 * SIZE + 2,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(N_ACTIONS)  # type: ignore[assignment]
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
        if not 0 <= action < N_ACTIONS:
            raise ValueError(f"Actions are 0 to {N_ACTIONS - 1}, not {action}.")
        hit = self._shoot(self.player, self.opponent, action)
        was_hit = self._shoot(self.opponent, self.player, reply)
        terminated = hit or was_hit
        collected = not terminated and self._move_both(action, reply)
        self.steps += 1
        truncated = not terminated and self.steps >= STEP_LIMIT
        won = (hit and not was_hit) or (truncated and self.player.total > self.opponent.total)
        shoot, star = HIT_REWARD * hit, STAR_REWARD * collected
        info = {"shoot": shoot, "star": star, "won": won}
        return self._observation(), shoot + star, terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        image = np.full((SIZE, CELL_PIXELS, SIZE, CELL_PIXELS, 3), 200, np.uint8)
        image[:, 1:-1, :, 1:-1] = 250
        for (x, y), margin, colour in (
            (self.star, 3, (240, 190, 30)),
            (self.opponent.cell, 6, (210, 70, 60)),
            (self.player.cell, 9, (40, 110, 200)),
        ):
            image[SIZE - 1 - y, margin:-margin, x, margin:-margin] = colour
        return image.reshape(SIZE * CELL_PIXELS, SIZE * CELL_PIXELS, 3)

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
        """Moves the fighters, and returns whether the player collected the star."""
        for fighter, choice in ((self.player, action), (self.opponent, reply)):
            if choice in MOVES:
                fighter.cell = next_cell(fighter.cell, choice)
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


def hunter(game: GridShooting) -> list[int]:
    """Returns the best actions for lining up with the opponent and shooting."""
    player, opponent = game.player, game.opponent.cell
    shots = hitting_shots(player.cell, opponent)
    if shots and player.cooldown == 0:
        return shots
    return _cheapest({move: _off_line(next_cell(player.cell, move), opponent) for move in MOVES})


def collector(game: GridShooting) -> list[int]:
    """Returns the best actions for reaching the star while avoiding the line of fire."""
    player, opponent = game.player.cell, game.opponent.cell
    reached = {move: next_cell(player, move) for move in MOVES}
    if game.opponent.cooldown == 0 and _off_line(player, opponent) == 0:
        safe = {move: cell for move, cell in reached.items() if _off_line(cell, opponent)}
        reached = safe or reached
    return _cheapest({move: _distance(cell, game.star) for move, cell in reached.items()})


PLAYERS = (hunter, collector)


def record_grid(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Returns flat arrays of games. `episode_label` is 0 for the hunter and 1 for the collector."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(episodes) % len(PLAYERS))
    columns = _flat_arrays([step for label in labels for step in _play_game(repeat(label), rng)])
    return columns | {"episode_label": labels}


def record_grid_switching(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Returns games in which the players take turns. `step_label` is who played each step."""
    steps = switching_steps(episodes, seed)
    return _flat_arrays(steps) | {"step_label": np.array([step.player for step in steps])}


class Step(NamedTuple):
    row: tuple[np.ndarray, int, np.float32, bool, bool]
    won: bool
    player: int
    likelihoods: tuple[float, ...]  # The probability of this action under each player.


def switching_steps(episodes: int, seed: int) -> list[Step]:
    rng = np.random.default_rng(seed)

    def turns() -> Iterator[int]:
        for turn in count(int(rng.integers(len(PLAYERS)))):
            yield from [turn % len(PLAYERS)] * rng.integers(TURN_STEPS[0], TURN_STEPS[1] + 1)

    return [step for _ in range(episodes) for step in _play_game(turns(), rng)]


def _play_game(players: Iterator[int], rng: np.random.Generator) -> Iterator[Step]:
    """Plays one game. `players` yields the player of each step."""
    game, epsilon = GridShooting(), rng.uniform(*EPSILON_RANGE)
    observation, _ = game.reset(seed=int(rng.integers(2**31)))
    for player in players:
        best = [policy(game) for policy in PLAYERS]
        choices = range(N_ACTIONS) if rng.random() < epsilon else best[player]
        action = choices[rng.integers(len(choices))]
        uniform = epsilon / N_ACTIONS
        likelihoods = (uniform + (1 - epsilon) * (action in ids) / len(ids) for ids in best)
        next_observation, reward, terminal, timeout, info = game.step(action)
        row = observation, action, np.float32(reward), terminal, timeout
        yield Step(row, info["won"], player, tuple(likelihoods))
        if terminal or timeout:
            return
        observation = next_observation


def _flat_arrays(steps: list[Step]) -> dict[str, np.ndarray]:
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    rows = (step.row for step in steps)
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    lasts = columns["terminals"] | columns["timeouts"]
    return columns | {"episode_won": np.array([step.won for step in steps])[lasts]}


def _cheapest(costs: dict[int, int]) -> list[int]:
    min_cost = min(costs.values())
    return [move for move, cost in costs.items() if cost == min_cost]


def _off_line(cell: Cell, other: Cell) -> int:
    return min(abs(cell[0] - other[0]), abs(cell[1] - other[1]))


def _distance(cell: Cell, other: Cell) -> int:
    return abs(cell[0] - other[0]) + abs(cell[1] - other[1])
