"""`unbraid select`: one style's episodes or segments, as a dataset of their own."""

from pathlib import Path
from typing import Any

import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.export.minari import write_minari
from unbraid.run import Run
from unbraid.storage.folder import new_folder
from unbraid.training.monitor import Monitor
from unbraid.uses.sources import own_log


def select(run: Run, style: int, out: Path, given: Any, monitor: Monitor) -> int:
    if isinstance(given, Trajectories):
        if not given.sources:
            raise InputError("select copies from files or tables. For arrays, use styles.labels.")
        given = [source.path for source in given.sources]
    with new_folder(out) as folder:
        data, log = own_log(run, given)
        segments = run.styles.timeline_in(data).segments
        stretches = np.column_stack([segments.episode, segments.start, segments.stop])
        own = stretches[segments.style == style]
        for note in write_minari(folder, out.resolve().name, log, data.action_space, own):
            monitor.note(note)
    return len(own)
