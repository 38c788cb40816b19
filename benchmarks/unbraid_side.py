"""Fits one style with two hidden layers of 256, and saves the gradient steps per second."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import unbraid
from unbraid.api.job import execute
from unbraid.api.plan import Plan
from unbraid.api.resuming import Output
from unbraid.training.monitor import Monitor

SIZES = {"hidden": (256, 256), "batch_size": 256}


class Stopwatch(Monitor):
    def record(self, stage: str, **values: object) -> None:
        super().record(stage, **values, time=time.perf_counter())


def main(learner: str, logs: str, out: str, steps: str) -> None:
    data, watch = unbraid.read(logs), Stopwatch()
    plan = Plan.of(data, SIZES, learns=True, styles=1, learner=learner, steps=int(steps))
    with tempfile.TemporaryDirectory() as folder:
        execute(plan, data, Output(Path(folder)), watch)
    records = [each for each in watch.records if each["stage"].startswith("training")]
    # The assessment shares the cores at first. The time that it costs counts as other seconds.
    first, last = records[len(records) // 2], records[-1]
    np.savez(out, rate=(last["step"] - first["step"]) / (last["time"] - first["time"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
