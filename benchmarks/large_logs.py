"""Writes a log of any size from three linear controllers, and measures `unbraid fit` on it."""

import json
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil

from unbraid.cli import main as unbraid_main
from unbraid.training.monitor import Monitor

ACTIONS = 6
LENGTH = 1000
BLOCK_VALUES = 2**24


def write_log(path: Path, size: float, width: int, seed: int) -> None:
    """Writes a log of about `size` bytes, in blocks. An observation has `width` numbers."""
    rng = np.random.default_rng(seed)
    episodes = int(size / (4 * (width + ACTIONS + 1) * LENGTH))
    labels, gains = rng.integers(3, size=episodes), rng.normal(0, 0.3, (3, 16, ACTIONS))
    with h5py.File(path, "w") as file:
        shapes = {"observations": (width,), "actions": (ACTIONS,), "rewards": ()}
        for name, shape in shapes.items():
            file.create_dataset(name, (episodes * LENGTH, *shape), "f")
        file["timeouts"] = np.tile(np.arange(LENGTH) == LENGTH - 1, episodes)
        file["episode_label"] = labels
        for block in np.array_split(range(episodes), 1 + episodes * LENGTH * width // BLOCK_VALUES):
            states = rng.standard_normal((len(block), LENGTH, width), "f")
            actions = states[..., :16] @ gains[labels[block]]
            actions += rng.normal(0, 0.3, actions.shape)
            rows = slice(block[0] * LENGTH, (block[-1] + 1) * LENGTH)
            file["observations"][rows] = states.reshape(-1, width)
            file["actions"][rows] = actions.reshape(-1, ACTIONS)
            file["rewards"][rows] = -np.abs(actions).mean(-1).ravel()


def measured_fit(*arguments: object) -> dict[str, float]:
    """Runs `unbraid fit` in a subprocess. Returns its peak GB (polled), step rate and seconds."""
    began, peaks = time.perf_counter(), {"anonymous": 0.0, "resident": 0.0}
    command = [sys.executable, __file__, "fit", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            used = process.memory_info()
            now = {"anonymous": used.rss - used.shared, "resident": used.rss}
            peaks = {key: max(peaks[key], now[key] / 1e9) for key in peaks}
            time.sleep(0.02)
        rate = json.loads(process.stdout.read().splitlines()[-1])
    return peaks | rate | {"seconds": time.perf_counter() - began}


def _fit_with_a_stopwatch() -> None:
    marks, record = [], Monitor.record

    def timed(self: Monitor, stage: str, **values: float) -> None:
        if stage == "training policies":
            marks.append((values["step"], time.perf_counter()))
        record(self, stage, **values)

    Monitor.record = timed
    try:
        unbraid_main()
    finally:
        steps, seconds = np.subtract(marks[-1], marks[0])
        print(json.dumps({"rate": steps / seconds}))


if __name__ == "__main__":
    _fit_with_a_stopwatch()
