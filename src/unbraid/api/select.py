"""`unbraid select`: exporting one style's episodes or segments for another tool to train on."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.api.settings import require_choice
from unbraid.api.sources import read_run_logs
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.export.minari import write_minari
from unbraid.export.robomimic import masks_of, write_masked_copy
from unbraid.io.readers import lerobot, robomimic
from unbraid.storage.folder import new_file, new_folder, require_new, write_new_file
from unbraid.storage.results import Results
from unbraid.training.monitor import Monitor

FORMATS = ("minari", "lerobot", "robomimic")


def select_episodes(
    run: Results, style: int, out: Path | None, format: str, given: Any, monitor: Monitor
) -> int | list[int]:
    format = require_choice("format", str(format).strip().lower(), FORMATS)
    if isinstance(given, Trajectories):
        if not given.sources:
            raise InputError("select copies from files or tables. For arrays, use styles.labels.")
        given = [source.path for source in given.sources]
    if format == "lerobot":
        if out:
            require_new(out)
        indices = sorted(map(int, _whole_episodes(run, style, lerobot.NAME, given, monitor)[1]))
        if out:
            write_new_file(out, f"{format_indices(indices)}\n".encode())
        return indices
    if out is None:
        raise InputError(f"The format {format} is written to disk. Say where, with --out.")
    return (_for_minari if format == "minari" else _for_robomimic)(run, style, out, given, monitor)


def _for_minari(run: Results, style: int, out: Path, given: Any, monitor: Monitor) -> int:
    with new_folder(out) as folder:
        data, log = read_run_logs(run, given)
        segments = run.styles.timeline_in(data).segments
        spans = np.column_stack([segments.episode, segments.start, segments.stop])
        spans = spans[segments.style == style]
        for note in write_minari(folder, out.resolve().name, log, data.action_space, spans):
            monitor.note(note)
    return len(spans)


def format_indices(indices: list[int]) -> str:
    """Returns a JSON list without spaces, which a shell treats as one word."""
    return json.dumps(indices, separators=(",", ":"))


def _for_robomimic(run: Results, style: int, out: Path, given: Any, monitor: Monitor) -> int:
    with new_file(out) as partial:
        source, demos = _whole_episodes(run, style, robomimic.NAME, given, monitor)
        masks = masks_of(f"style_{style}", demos, run.manifest.seed)
        if replaced := write_masked_copy(source, partial, masks):
            monitor.note(f"In the copy, these masks are replaced: {', '.join(replaced)}.")
    monitor.note(f"Masks: {', '.join(f'{name} ({len(ids)})' for name, ids in masks.items())}.")
    if len(demos) == 1:
        monitor.note("One demo leaves none to validate on, so train with validate set to false.")
    return len(demos)


def _whole_episodes(
    run: Results, style: int, format: str, given: Any, monitor: Monitor
) -> tuple[Path, list[str]]:
    """Returns the source file, and its ids of the episodes whose main style is `style`."""
    if (formats := [source.format for source in run.manifest.data.sources]) != [format]:
        raise InputError(
            f"A selection for {format} names episodes of one {format} dataset, but this run read "
            f"{', '.join(formats) or 'no file'}. Cluster one such dataset, or use --format minari."
        )
    data, _ = read_run_logs(run, given)
    if [source.format for source in data.sources] != [format]:
        raise InputError(f"--data must name the {format} dataset that the run was fitted to.")
    # --episode-length names the pieces of episode 7 as 7/0, 7/1, and so on.
    source_ids = [name.partition("/")[0] for name in data.episode_ids]
    row_of = {name: row for row, name in enumerate(dict.fromkeys(source_ids))}
    segments = run.styles.timeline_in(data).segments
    steps = np.zeros((len(row_of), run.styles.count))
    rows = np.array([row_of[name] for name in source_ids])[segments.episode]
    np.add.at(steps, (rows, segments.style), segments.stop - segments.start)
    selected = (run.styles.labels if data.episodes == len(row_of) else steps.argmax(1)) == style
    if not selected.any():
        raise InputError(
            f"{format} selects whole episodes, and none is mostly style {style}'s. "
            "--format minari writes its segments."
        )
    if mixed := int(((steps[selected] > 0).sum(1) > 1).sum()):
        monitor.note(f"{format} selects whole episodes, and {mixed} of these mix several styles.")
    return Path(data.sources[0].path), [name for name, row in row_of.items() if selected[row]]
