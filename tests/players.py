"""A small table of players in two styles."""

import csv
from pathlib import Path

import numpy as np

PLAYERS = ("ana", "=bo", "cy", "di", "ed", "flo")
# Each player has three episodes, in turn. The first four players push, and the others pull.
OWNERS = np.arange(18) % 6
STYLES = (OWNERS >= 4).astype(int)
LENGTH = 20


def columns(seed=0):
    rng, episodes = np.random.default_rng(seed), np.arange(18 * LENGTH) // LENGTH
    x, y = rng.normal(size=(2, len(episodes))).round(3)
    action = (1 - 2 * STYLES[episodes]) * (1 + 0.3 * x) + rng.normal(0, 0.1, len(x))
    return {
        "episode": episodes + 100,
        "gamer": np.array(PLAYERS, object)[OWNERS[episodes]],
        "x": x,
        "y": y,
        "action": action.round(3),
    }


def write(path, table, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([table, *zip(*table.values(), strict=True)])
    return path


def read(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
