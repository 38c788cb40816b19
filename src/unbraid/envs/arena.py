"""The people game and its simulated players. See docs/environments.md for the rules."""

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

# Each style has this fraction of the players.
STYLES = {"collector": 0.4, "hunter": 0.33, "patroller": 0.22, "camper": 0.05}
COLLECTOR, HUNTER, PATROLLER, CAMPER = range(len(STYLES))
MATCHES = 4  # The mean number of matches per player.
CORNERS = np.array([(0.15, 0.15), (0.85, 0.15), (0.85, 0.85), (0.15, 0.85)])
CAMP = (0.5, 0.5)
ARRIVED = 0.06
DETOUR_CHANCE, PAUSE_CHANCE = 0.004, 0.004  # These are probabilities per step.


class Arena(gymnasium.Env[np.ndarray, int]):
    """The coin respawns when it is taken, and the monster when it is struck or has bitten."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (len(COLUMNS),), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(KEYS))  # type: ignore[assignment]
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._positions = self.np_random.random((1, 3, 2))
        return observe(self._positions)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= int(action) < len(KEYS):
            raise ValueError(f"Actions are 0 to {len(KEYS) - 1}, not {action}.")
        keys = np.array([int(action)])
        self._positions, rewards = step_games(self._positions, keys, self.np_random)
        info = dict(zip(("coins", "strikes", "bites"), rewards[0].tolist(), strict=True))
        return observe(self._positions)[0], float(rewards.sum()), False, False, info

    def get_action_meanings(self) -> tuple[str, ...]:
        return KEYS

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        image = np.full((PIXELS, PIXELS, 3), 245, np.uint8)
        rows, columns = np.indices((PIXELS, PIXELS)) / PIXELS
        colours = (40, 110, 200), (240, 190, 30), (210, 70, 60)
        for (x, y), colour in zip(self._positions[0], colours, strict=True):
            image[np.hypot(columns - x, 1 - rows - y) < TOUCH / 2] = colour
        return image


def observe(positions: np.ndarray) -> np.ndarray:
    return positions.reshape(len(positions), -1).round(3).astype(np.float32)


def step_games(
    positions: np.ndarray, keys: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Steps many games, and returns their positions and their coin, strike and bite rewards.

    `positions` has the shape (games, 3, 2): the x and y of the player, the coin and the monster.
    """
    player, coin, monster = positions.transpose(1, 0, 2)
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


def record_people(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Returns flat arrays of matches. `episode_player` is who played, `episode_label` the style."""
    rng = np.random.default_rng(seed)
    count = -(-episodes // MATCHES)
    cumulative = np.cumsum(list(STYLES.values()))
    styles = rng.permutation(np.searchsorted(cumulative, (np.arange(count) + 0.5) / count))
    skills = rng.random(count)
    # Everybody has two matches, and some have many more.
    players = np.append(np.tile(np.arange(count), 2), rng.integers(count, size=episodes))
    players = rng.permutation(players[:episodes])
    people = People(styles[players], skills[players], rng.uniform(2, 5, count)[players], rng)

    positions, rows = [rng.random((episodes, 3, 2))], []
    for _ in range(STEP_LIMIT):
        keys = people.act(positions)
        moved, rewards = step_games(positions[-1], keys, rng)
        rows.append((observe(positions[-1]), keys, rewards.sum(1, np.float32)))
        positions.append(moved)
    lengths = rng.integers(STEP_LIMIT // 2, STEP_LIMIT + 1, episodes)  # People leave early.
    played = np.arange(STEP_LIMIT) < lengths[:, None]
    states, keys, rewards = (np.stack(column, 1)[played] for column in zip(*rows, strict=True))
    return {
        "observations": states,
        "actions": keys,
        "rewards": rewards,
        "terminals": np.zeros(len(keys), bool),
        "timeouts": (np.arange(STEP_LIMIT) == lengths[:, None] - 1)[played],
        "episode_player": np.char.mod("p%03d", players),
        "episode_label": np.array(list(STYLES))[styles[players]],
    }


class People:
    """Simulates a player per match. Skills are 0 to 1. Keys stay down for about `holds` steps."""

    def __init__(
        self, styles: np.ndarray, skills: np.ndarray, holds: np.ndarray, rng: np.random.Generator
    ) -> None:
        count = len(styles)
        self._styles, self._holds, self._rng = styles, holds, rng
        self._delays = np.round(1 + 5 * (1 - skills)).astype(int)
        self._mistakes = 0.25 * (1 - skills)
        self._keys = np.full(count, NONE)
        self._timers = rng.integers(0, 30, count)  # Steps to the next decision. All start idle.
        self._corners = rng.integers(len(CORNERS), size=count)
        self._detours = np.full((count, 2), np.nan)  # Hidden goals that the log does not show.

    def act(self, positions: list[np.ndarray]) -> np.ndarray:
        """Returns the keys that are pressed, given the positions at every step so far."""
        rng, count = self._rng, len(self._keys)
        recent = np.stack(positions[-1 - self._delays.max() :])
        noticed = recent[-1 - np.minimum(self._delays, len(recent) - 1), np.arange(count)]
        intended = self._plan(positions[-1][:, 0], noticed[:, 1], noticed[:, 2])
        intended = np.where(rng.random(count) < self._mistakes, rng.integers(0, 6, count), intended)
        pauses, decides = rng.random(count) < PAUSE_CHANCE, self._timers <= 0
        self._keys = np.where(pauses, NONE, np.where(decides, intended, self._keys))
        timers = np.where(decides, 1 + rng.poisson(self._holds - 1), self._timers)
        self._timers = np.where(pauses, rng.integers(5, 40, count), timers) - 1
        return self._keys

    def _plan(self, player: np.ndarray, coin: np.ndarray, monster: np.ndarray) -> np.ndarray:
        def near(place: np.ndarray, distance: float) -> np.ndarray:
            return np.linalg.norm(place - player, axis=1) < distance

        rng, styles, count = self._rng, self._styles, len(player)
        self._corners = (self._corners + near(CORNERS[self._corners], 2 * ARRIVED)) % len(CORNERS)
        self._detours[near(self._detours, 2 * ARRIVED)] = np.nan
        begins = rng.random(count) < DETOUR_CHANCE
        self._detours[begins] = rng.random((begins.sum(), 2))
        goals = np.choose(styles[:, None], (coin, monster, CORNERS[self._corners], np.array(CAMP)))
        goals = np.where(((styles != HUNTER) & near(coin, 0.2))[:, None], coin, goals)
        goals = np.where(np.isnan(self._detours), goals, self._detours)
        flees = np.isin(styles, (COLLECTOR, PATROLLER)) & near(monster, REACH)
        dx, dy = np.where(flees[:, None], player - monster, goals - player).T
        keys = np.where(np.abs(dx) > np.abs(dy), 1 + (dx > 0), 3 + (dy > 0))
        keys = np.where((styles == CAMPER) & near(goals, ARRIVED), NONE, keys)
        strikes = np.isin(styles, (HUNTER, CAMPER)) & near(monster, 1.2 * REACH)
        return np.where(strikes, STRIKE, keys)
