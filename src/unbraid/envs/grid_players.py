"""The grid game's scripted players, and the datasets that mix them."""

from collections.abc import Iterator
from itertools import count, repeat
from typing import NamedTuple

import numpy as np

from unbraid.envs.grid import ACTION_NAMES, MOVES, Cell, GridShooting, hitting_shots, moved

RANDOM_SHARE = (0.1, 0.6)
TURN = (20, 50)  # Steps, where the players take turns.


def hunter(game: GridShooting) -> list[int]:
    """The equally good actions of one who lines up with the opponent and shoots."""
    player, opponent = game.player, game.opponent.cell
    shots = hitting_shots(player.cell, opponent)
    if shots and player.cooldown == 0:
        return shots
    return _cheapest({move: _off_line(moved(player.cell, move), opponent) for move in MOVES})


def collector(game: GridShooting) -> list[int]:
    """The equally good actions of one who walks to the star, and steps out of the line of fire."""
    player, opponent = game.player.cell, game.opponent.cell
    reached = {move: moved(player, move) for move in MOVES}
    if game.opponent.cooldown == 0 and _off_line(player, opponent) == 0:
        reached = {move: cell for move, cell in reached.items() if _off_line(cell, opponent)} or (
            reached
        )
    return _cheapest({move: _distance(cell, game.star) for move, cell in reached.items()})


PLAYERS = (hunter, collector)


def record_grid(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Flat arrays of both players' games. `episode_label` is 0 for the hunter, 1 for the other."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(episodes) % len(PLAYERS))
    columns = _columns([step for label in labels for step in one_game(repeat(label), rng)])
    return columns | {"episode_label": labels}


def record_grid_switching(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Games in which the two take turns. `step_label` says who plays."""
    steps = switching_steps(episodes, seed)
    return _columns(steps) | {"step_label": np.array([each.player for each in steps])}


class Step(NamedTuple):
    row: tuple[np.ndarray, int, np.float32, bool, bool]
    won: bool
    player: int
    chances: tuple[float, ...]  # That each of the players would have done the same.


def switching_steps(episodes: int, seed: int) -> list[Step]:
    rng = np.random.default_rng(seed)

    def turns() -> Iterator[int]:
        for turn in count(int(rng.integers(len(PLAYERS)))):
            yield from [turn % len(PLAYERS)] * rng.integers(TURN[0], TURN[1] + 1)

    return [step for _ in range(episodes) for step in one_game(turns(), rng)]


def one_game(players: Iterator[int], rng: np.random.Generator) -> Iterator[Step]:
    """Each step is played by the next of `players`."""
    game, random_share = GridShooting(), rng.uniform(*RANDOM_SHARE)
    observation, _ = game.reset(seed=int(rng.integers(2**31)))
    for player in players:
        wishes, careless = [each(game) for each in PLAYERS], rng.random() < random_share
        choices = range(len(ACTION_NAMES)) if careless else wishes[player]
        action = choices[rng.integers(len(choices))]
        by_chance = random_share / len(ACTION_NAMES)
        chances = (by_chance + (1 - random_share) * (action in own) / len(own) for own in wishes)
        following, reward, terminal, timeout, info = game.step(action)
        row = observation, action, np.float32(reward), terminal, timeout
        yield Step(row, info["won"], player, tuple(chances))
        if terminal or timeout:
            return
        observation = following


def _columns(steps: list[Step]) -> dict[str, np.ndarray]:
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    rows = (each.row for each in steps)
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    lasts = columns["terminals"] | columns["timeouts"]
    return columns | {"episode_won": np.array([each.won for each in steps])[lasts]}


def _cheapest(costs: dict[int, int]) -> list[int]:
    least = min(costs.values())
    return [move for move, cost in costs.items() if cost == least]


def _off_line(cell: Cell, other: Cell) -> int:
    return min(abs(cell[0] - other[0]), abs(cell[1] - other[1]))


def _distance(cell: Cell, other: Cell) -> int:
    return abs(cell[0] - other[0]) + abs(cell[1] - other[1])
