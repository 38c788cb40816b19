"""Measures the time and memory to read a CSV with Unbraid or PyArrow, in a separate process."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

REPEATS = 5
EPISODE_STEPS = 500


def table_file(cache: Path, rows: int) -> Path:
    """Returns a CSV of episode, step, 22 observations, 4 actions, reward and done."""
    path = cache / f"table-{rows}.csv"
    if not path.exists():
        rng = np.random.default_rng(0)
        episode, step = np.divmod(np.arange(rows), EPISODE_STEPS)
        names = [*(f"x{at}" for at in range(22)), *(f"action_{at}" for at in range(4)), "reward"]
        numbers = {name: rng.normal(size=rows).round(6) for name in names}
        done = (step == EPISODE_STEPS - 1).astype(int)
        partial = path.with_suffix(".partial")
        csv.write_csv(
            pa.table({"episode": episode, "step": step, **numbers, "done": done}), partial
        )
        partial.replace(path)
    return path


def reading_cost(reader: str, path: Path) -> dict[str, float]:
    """Returns the seconds and the added peak GB of a read. Each is the minimum of `REPEATS`."""
    command = [sys.executable, __file__, reader, str(path)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(REPEATS)]
    return {key: min(run[key] for run in runs) for key in runs[0]}


def _peak() -> float:
    # On Linux, getrusage includes the parent's peak memory, which would hide a small file's peak.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    from unbraid import read

    chosen = {"PyArrow": csv.read_csv, "Unbraid": read}[sys.argv[1]]
    before, start = _peak(), time.perf_counter()
    chosen(sys.argv[2])
    print(json.dumps({"seconds": time.perf_counter() - start, "GB": (_peak() - before) / 1e9}))
