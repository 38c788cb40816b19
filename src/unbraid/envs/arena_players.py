"""Simulated people in the arena. Each has a style, and habits that are no part of it."""

import numpy as np

from unbraid.envs.arena import NONE, REACH, STEP_LIMIT, STRIKE, advanced, observed

STYLES = {"collector": 0.4, "hunter": 0.33, "patroller": 0.22, "camper": 0.05}
COLLECTOR, HUNTER, PATROLLER, CAMPER = range(len(STYLES))
MATCHES = 4  # Of a player, on average.
POSTS = np.array([(0.15, 0.15), (0.85, 0.15), (0.85, 0.85), (0.15, 0.85)])
CAMP = (0.5, 0.5)
ARRIVED = 0.06
ERRAND_CHANCE = 0.004  # In a tick.
PAUSE_CHANCE = 0.004


def record_people(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Flat arrays of matches. `episode_player` says who played, and `episode_label` the style."""
    rng = np.random.default_rng(seed)
    count = -(-episodes // MATCHES)
    marks = np.cumsum(list(STYLES.values()))
    styles = rng.permutation(np.searchsorted(marks, (np.arange(count) + 0.5) / count))
    skills = rng.random(count)
    # Everybody has two matches, and some have many more.
    players = np.append(np.tile(np.arange(count), 2), rng.integers(count, size=episodes))
    players = rng.permutation(players[:episodes])
    people = People(styles[players], skills[players], rng.uniform(2, 5, count)[players], rng)

    places, rows = [rng.random((episodes, 3, 2))], []
    for _ in range(STEP_LIMIT):
        keys = people.pressed(places)
        following, rewards = advanced(places[-1], keys, rng)
        rows.append((observed(places[-1]), keys, rewards.sum(1, np.float32)))
        places.append(following)
    lengths = rng.integers(STEP_LIMIT // 2, STEP_LIMIT + 1, episodes)  # People leave early.
    played = np.arange(STEP_LIMIT) < lengths[:, None]
    seen, keys, rewards = (np.stack(column, 1)[played] for column in zip(*rows, strict=True))
    return {
        "observations": seen,
        "actions": keys,
        "rewards": rewards,
        "terminals": np.zeros(len(keys), bool),
        "timeouts": (np.arange(STEP_LIMIT) == lengths[:, None] - 1)[played],
        "episode_player": np.char.mod("p%03d", players),
        "episode_label": np.array(list(STYLES))[styles[players]],
    }


class People:
    """The players of many matches at once. Skill runs from 0 to 1, and `holds` are in ticks."""

    def __init__(
        self, styles: np.ndarray, skills: np.ndarray, holds: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._styles, self._holds, self._rng, count = styles, holds, rng, len(styles)
        self._delays = np.round(1 + 5 * (1 - skills)).astype(int)
        self._mistakes = 0.25 * (1 - skills)
        self._keys = np.full(count, NONE)
        self._held = rng.integers(0, 30, count)  # Ticks until they next decide. They start idle.
        self._posts = rng.integers(len(POSTS), size=count)
        self._errands = np.full((count, 2), np.nan)  # Goals of their own, which no log shows.

    def pressed(self, places: list[np.ndarray]) -> np.ndarray:
        """The keys that are down, given every tick so far."""
        rng, count = self._rng, len(self._keys)
        recent = np.stack(places[-1 - self._delays.max() :])
        noticed = recent[-1 - np.minimum(self._delays, len(recent) - 1), np.arange(count)]
        wished = self._wished(places[-1][:, 0], noticed[:, 1], noticed[:, 2])
        wished = np.where(rng.random(count) < self._mistakes, rng.integers(0, 6, count), wished)
        pauses, decides = rng.random(count) < PAUSE_CHANCE, self._held <= 0
        self._keys = np.where(pauses, NONE, np.where(decides, wished, self._keys))
        held = np.where(decides, 1 + rng.poisson(self._holds - 1), self._held)
        self._held = np.where(pauses, rng.integers(5, 40, count), held) - 1
        return self._keys

    def _wished(self, player: np.ndarray, coin: np.ndarray, monster: np.ndarray) -> np.ndarray:
        def near(place: np.ndarray, distance: float) -> np.ndarray:
            return np.linalg.norm(place - player, axis=1) < distance

        rng, styles, count = self._rng, self._styles, len(player)
        self._posts = (self._posts + near(POSTS[self._posts], 2 * ARRIVED)) % len(POSTS)
        self._errands[near(self._errands, 2 * ARRIVED)] = np.nan
        begins = rng.random(count) < ERRAND_CHANCE
        self._errands[begins] = rng.random((begins.sum(), 2))
        goals = np.choose(styles[:, None], (coin, monster, POSTS[self._posts], np.array(CAMP)))
        goals = np.where(((styles != HUNTER) & near(coin, 0.2))[:, None], coin, goals)
        goals = np.where(np.isnan(self._errands), goals, self._errands)
        flees = np.isin(styles, (COLLECTOR, PATROLLER)) & near(monster, REACH)
        way = np.where(flees[:, None], player - monster, goals - player)
        keys = np.where(
            np.abs(way[:, 0]) > np.abs(way[:, 1]), 1 + (way[:, 0] > 0), 3 + (way[:, 1] > 0)
        )
        keys = np.where((styles == CAMPER) & near(goals, ARRIVED), NONE, keys)
        return np.where(
            np.isin(styles, (HUNTER, CAMPER)) & near(monster, 1.2 * REACH), STRIKE, keys
        )
