"""The grid game's scripted players, and the dataset that mixes them."""

import numpy as np

from unbraid.envs.grid import ACTION_NAMES, MOVES, Cell, GridShooting, hitting_shots, moved

RANDOM_SHARE = (0.1, 0.6)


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
    game = GridShooting()
    labels = rng.permutation(np.arange(episodes) % len(PLAYERS))
    rows, wins = [], []
    for label in labels:
        random_share = rng.uniform(*RANDOM_SHARE)
        observation, _ = game.reset(seed=int(rng.integers(2**31)))
        ended = False
        while not ended:
            careless = rng.random() < random_share
            choices = range(len(ACTION_NAMES)) if careless else PLAYERS[label](game)
            action = choices[rng.integers(len(choices))]
            following, reward, terminal, timeout, info = game.step(action)
            rows.append((observation, action, np.float32(reward), terminal, timeout))
            observation, ended = following, terminal or timeout
        wins.append(info["won"])
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return {**columns, "episode_label": labels, "episode_won": np.array(wins)}


def _cheapest(costs: dict[int, int]) -> list[int]:
    least = min(costs.values())
    return [move for move, cost in costs.items() if cost == least]


def _off_line(cell: Cell, other: Cell) -> int:
    return min(abs(cell[0] - other[0]), abs(cell[1] - other[1]))


def _distance(cell: Cell, other: Cell) -> int:
    return abs(cell[0] - other[0]) + abs(cell[1] - other[1])
