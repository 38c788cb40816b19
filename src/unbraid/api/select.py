"""`unbraid select`: one style's episodes or segments, in the form that another tool trains on."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from unbraid.api.sources import own_log
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.export.minari import write_minari
from unbraid.export.robomimic import masks_of, write_masked_copy
from unbraid.io.readers import lerobot, robomimic
from unbraid.storage.folder import new_file, new_folder, require_new, write_new_file
from unbraid.storage.results import Results
from unbraid.training.monitor import Monitor

FORMATS = ("minari", "lerobot", "robomimic")


def select(
    run: Results, style: int, out: Path | None, format: str, given: Any, monitor: Monitor
) -> int | list[int]:
    if (format := str(format).strip().lower()) not in FORMATS:
        raise InputError(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    if isinstance(given, Trajectories):
        if not given.sources:
            raise InputError("select copies from files or tables. For arrays, use styles.labels.")
        given = [source.path for source in given.sources]
    if format == "lerobot":
        return _for_lerobot(run, style, out, given, monitor)
    if out is None:
        raise InputError(f"The format {format} is written to disk. Say where, with --out.")
    return (_as_minari if format == "minari" else _for_robomimic)(run, style, out, given, monitor)


def _as_minari(run: Results, style: int, out: Path, given: Any, monitor: Monitor) -> int:
    with new_folder(out) as folder:
        data, log = own_log(run, given)
        segments = run.styles.timeline_in(data).segments
        stretches = np.column_stack([segments.episode, segments.start, segments.stop])
        own = stretches[segments.style == style]
        for note in write_minari(folder, out.resolve().name, log, data.action_space, own):
            monitor.note(note)
    return len(own)


def _for_lerobot(
    run: Results, style: int, out: Path | None, given: Any, monitor: Monitor
) -> list[int]:
    if out:
        require_new(out)
    indices = sorted(map(int, _whole_episodes(run, style, lerobot.NAME, given, monitor)[1]))
    if out:
        write_new_file(out, lambda: f"{as_list(indices)}\n".encode())
    return indices


def as_list(indices: list[int]) -> str:
    """Without spaces, so that a shell keeps it one word."""
    return json.dumps(indices, separators=(",", ":"))


def _for_robomimic(run: Results, style: int, out: Path, given: Any, monitor: Monitor) -> int:
    with new_file(out) as partial:
        source, demos = _whole_episodes(run, style, robomimic.NAME, given, monitor)
        masks = masks_of(f"style_{style}", demos, run.manifest.seed)
        if replaced := write_masked_copy(source, partial, masks):
            monitor.note(f"In the copy, these masks are replaced: {', '.join(replaced)}.")
    monitor.note(f"Masks: {', '.join(f'{name} ({len(own)})' for name, own in masks.items())}.")
    if len(demos) == 1:
        monitor.note("One demo leaves none to validate on, so train with validate set to false.")
    return len(demos)


def _whole_episodes(
    run: Results, style: int, format: str, given: Any, monitor: Monitor
) -> tuple[Path, list[str]]:
    """The source, and its own ids of the episodes that are mostly the style's."""
    sources = run.manifest.data.sources
    if [each.format for each in sources] != [format]:
        found = ", ".join(each.format for each in sources) or "no file"
        raise InputError(
            f"A selection for {format} names episodes of one {format} dataset, and this run is "
            f"of: {found}. Cluster one such dataset, or use --format minari."
        )
    data, _ = own_log(run, given)
    if [each.format for each in data.sources] != [format]:
        raise InputError(f"--data must name the {format} dataset that the run was fitted to.")
    # --episode-length names the pieces of episode 7 as 7/0, 7/1, and so on.
    owners = [each.partition("/")[0] for each in data.episode_ids]
    places = {name: at for at, name in enumerate(dict.fromkeys(owners))}
    segments, steps = (
        run.styles.timeline_in(data).segments,
        np.zeros((len(places), run.styles.count)),
    )
    rows = np.array([places[each] for each in owners])[segments.episode]
    np.add.at(steps, (rows, segments.style), segments.stop - segments.start)
    own = (run.styles.labels if data.episodes == len(places) else steps.argmax(1)) == style
    if not own.any():
        raise InputError(
            f"{format} selects whole episodes, and none is mostly style {style}'s. "
            "--format minari writes its segments."
        )
    if mixed := int(((steps[own] > 0).sum(1) > 1).sum()):
        monitor.note(
            f"{format} selects whole episodes, and {mixed} of these hold other styles too."
        )
    return Path(data.sources[0].path), [name for name, at in places.items() if own[at]]
