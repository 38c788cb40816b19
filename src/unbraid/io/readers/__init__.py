"""Reading logs. Each format has a module with `NAME`, `recognises` and `read`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from unbraid.data.column_names import with_column_names
from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.data.preparing import cut, prepared
from unbraid.data.stores.array_store import Memory, memory_budget
from unbraid.data.trajectories import Source, Trajectories
from unbraid.errors import EmptyRecordingError, InputError, naming, reading
from unbraid.io.joining import join
from unbraid.io.readers import (
    atari_head,
    d3rlpy1,
    d3rlpy2,
    flat,
    godot,
    imitation,
    lerobot,
    minari,
    robomimic,
    tables,
)
from unbraid.io.readers.archives import is_archive, open_archive
from unbraid.io.readers.folders import data_files
from unbraid.io.readers.unity import demo
from unbraid.io.scores import with_scores

PathLike = str | os.PathLike[str]

# The first that recognises a file reads it; `flat` explains what is missing from any other.
ARCHIVE_FORMATS = (d3rlpy2, d3rlpy1, robomimic, imitation, flat)


def read(
    source: Any,
    *more: Any,
    columns: Mapping[str, str] | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
    action_kind: str | None = None,
    episode_length: int | None = None,
    history: int | None = None,
    scores: PathLike | None = None,
    missing_action: float | str | None = None,
    decimal: str | None = None,
    pairing: str | None = None,
    angles: bool = True,
    memory: Memory = None,
) -> Trajectories:
    """The episodes of one or more logs, joined in order. Formats are told by content.

    Args:
        source: a file, a folder, a Minari id, a pandas or Arrow table, or a list of those.
        columns: roles by column name, such as `{"stick_*": "action"}`. See docs/data.md.
        names: of arrays' columns, such as `{"observations": ["arm_x", "arm_y"]}`.
        action_kind: "continuous", "discrete", "multi-discrete" or "hybrid", in place of what is
            declared or guessed.
        episode_length: cut recordings into episodes of at most this many steps.
        history: policies see this many of the last observations.
        scores: a table of `episode_id` and `score`, paid at each episode's last step.
        missing_action: the value that marks a row whose action was not recorded.
        decimal: "." or ",", where a table leaves its decimal mark open.
        pairing: in Unity's recordings, whether an observation's action is in the "next" record or
            the "same"; or "mlagents", to read them just as its loader does. By default it is found.
        angles: detect the columns that are angles which wrap. False takes all as plain numbers.
        memory: a budget in bytes, or such as "2GB". Past it the logs are kept on disk and
            streamed. By default it follows from what is free. See docs/scaling.md.
    """
    options = ReadOptions.of(
        columns=None if columns is None else dict(columns),
        names=names,
        action_kind=action_kind,
        episode_length=episode_length,
        history=history,
        scores=scores,
        missing_action=missing_action,
        decimal=decimal,
        pairing=pairing,
        angles=angles,
    )
    given = [*(source if isinstance(source, list | tuple) else [source]), *more]
    return read_with_log(given, options, memory=memory)[0]


def read_with_log(
    given: Sequence[Any], options: ReadOptions, inherited: bool = False, memory: Memory = None
) -> tuple[Trajectories, Log]:
    """Also in the user's own values. `inherited` options may name columns that these logs lack."""
    with memory_budget(memory):
        return _read_all(given, options, inherited)


def _read_all(
    given: Sequence[Any], options: ReadOptions, inherited: bool
) -> tuple[Trajectories, Log]:
    if not given:
        raise InputError("No data was given. Name at least one file.")
    names = [
        str(each) if isinstance(each, str | os.PathLike) else f"table {at}"
        for at, each in enumerate(given)
    ]
    logs, sources = _read_each(given, names, options, inherited or len(given) > 1)
    log = with_scores(join(logs, names), options)
    if options.scores:
        options = structs.replace(options, scores=str(Path(options.scores).expanduser().resolve()))
    with naming(names[0] if len(names) == 1 else f"{names[0]} and the {len(names) - 1} after it"):
        log = with_column_names(log, options.names, inherited)
        actions = [name for field in log.actions for name in field.column_names("action")]
        if not inherited:
            kept = [name for name in log.metadata if options.role_of(name) == "metadata"]
            options.require_matched([*log.roles, *actions, *log.unread, *kept])
        if options.episode_length:
            log = cut(log, options.episode_length)
        return Trajectories(log, options, sources), log


def _read_each(
    given: Sequence[Any], names: Sequence[str], options: ReadOptions, may_be_episodes: bool
) -> tuple[list[Log], list[Source]]:
    logs, sources = [], []
    for each, name in zip(given, names, strict=True):
        with naming(name):
            if isinstance(each, str | os.PathLike):
                path = minari.located(Path(each).expanduser())
                with reading("it"):
                    log, format = _read_path(path, options)
                sources.append(Source(str(path.resolve()), format))
            else:
                log = tables.read_in_memory(each, options)
            if not log.bounded and may_be_episodes and not options.episode_length:
                note = "Nothing marks episodes, so each file is one. --episode-length cuts them."
                log = replace(
                    log, bounded=True, episode_ids=[Path(name).stem], notes=(*log.notes, note)
                )
            logs.append(prepared(log, options))
    return logs, sources


def _read_path(path: Path, options: ReadOptions) -> tuple[Log, str]:
    if not path.exists():
        raise InputError("no such file, folder or Minari dataset. Check the path.")
    if root := minari.root_of(path):
        return minari.read(root, options), minari.NAME
    if trials := atari_head.trials_in(path):
        return atari_head.read(path, trials), atari_head.NAME
    if path.is_dir():
        return _read_folder(path, options)
    if not path.is_file():
        raise InputError("this is a pipe or a device. Save it to a file first.")
    if demo.recognises(path):
        return demo.read(path, options), demo.NAME
    if godot.recognises(path):
        return godot.read(path), godot.NAME
    if not is_archive(path):
        return tables.read_file(path, options)
    with open_archive(path, options) as archive:
        reader = next(reader for reader in ARCHIVE_FORMATS if reader.recognises(archive))
        return reader.read(archive), reader.NAME


def _read_folder(folder: Path, options: ReadOptions) -> tuple[Log, str]:
    if lerobot.recognises(folder):
        return lerobot.read(folder, options), lerobot.NAME
    if imitation.recognises_folder(folder):
        return imitation.read_folder(folder), imitation.NAME
    files, notes = data_files(folder, options.scores)
    if not any(is_own(files[0]) for is_own in (is_archive, demo.recognises, godot.recognises)):
        log, format = tables.read_folder(folder, files, options)
        return replace(log, notes=(*notes, *log.notes)), format
    logs: dict[str, Log] = {}
    for file in files:
        try:
            with naming(name := file.relative_to(folder).as_posix()), reading("it"):
                log, format = _read_path(file, options)
        except EmptyRecordingError as error:
            if file == files[-1] and not logs:
                raise
            notes += (f"Left out: {error}",)
            continue
        stem = name.rsplit(".", 1)[0]
        ids = [stem] if len(log.lengths) == 1 else [f"{stem}/{each}" for each in log.episode_ids]
        logs[name] = replace(log, episode_ids=ids, bounded=True)
    log = join(list(logs.values()), list(logs), "file")
    return replace(log, notes=(*notes, *log.notes)), f"a folder of {format}"
