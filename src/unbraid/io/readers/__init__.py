"""Detects the format of each log, and reads it with that format's module."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from unbraid.data.log import Log
from unbraid.data.options import PathLike, ReadOptions
from unbraid.data.preparing import limit_episode_length, prepare_log, with_column_names
from unbraid.data.stores.array_store import Memory, memory_budget
from unbraid.data.trajectories import Source, Trajectories
from unbraid.errors import EmptyRecordingError, InputError, naming, reading
from unbraid.io.joining import join
from unbraid.io.readers import (
    atari_head,
    d3rlpy,
    flat,
    godot,
    imitation,
    lerobot,
    minari,
    robomimic,
    tables,
    unity,
)
from unbraid.io.readers.archives import is_archive, open_archive
from unbraid.io.readers.folders import list_logs
from unbraid.io.scores import apply_scores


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
    """Reads one or more logs, and joins their episodes in order. Formats are detected by content.

    Args:
        source: a file, a folder, a Minari id, a pandas or Arrow table, or a list of those.
        columns: roles by column name, such as `{"stick_*": "action"}`. See docs/data.md.
        names: names for the columns of arrays, such as `{"observations": ["arm_x", "arm_y"]}`.
        action_kind: "continuous", "discrete", "multi-discrete" or "hybrid". It overrides the
            declared or guessed kind.
        episode_length: cut recordings into episodes of at most this many steps.
        history: the number of recent observations that a policy receives.
        scores: a table of `episode_id` and `score`. A score is the reward of the last step.
        missing_action: the value that marks a row whose action was not recorded.
        decimal: "." or ",", for a table whose decimal mark is ambiguous.
        pairing: whether a Unity recording has an observation's action in the "next" record or the
            "same" one. "mlagents" copies ML-Agents' loader. By default the pairing is guessed.
        angles: whether to detect columns that are angles which wrap around.
        memory: a budget such as "2GB", or a number of bytes. Larger logs are streamed from disk.
            The default depends on the free memory. See docs/scaling.md.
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
    """Also returns the raw log. Options `inherited` from a run may name columns that are absent."""
    with memory_budget(memory):
        if not given:
            raise InputError("No data was given. Name at least one file.")
        names = [
            str(source) if isinstance(source, str | os.PathLike) else f"table {index}"
            for index, source in enumerate(given)
        ]
        logs, sources = _read_sources(given, names, options, inherited or len(given) > 1)
        log = apply_scores(join(logs, names), options)
        if scores := options.scores:
            options = structs.replace(options, scores=str(Path(scores).expanduser().resolve()))
        with naming(f"{names[0]} and the {len(names) - 1} after it" if names[1:] else names[0]):
            log = with_column_names(log, options.names, inherited)
            actions = [name for field in log.actions for name in field.column_names("action")]
            if not inherited:
                kept = [name for name in log.metadata if options.role_of(name) == "metadata"]
                options.require_matched([*log.roles, *actions, *log.unread, *kept])
            if options.episode_length:
                log = limit_episode_length(log, options.episode_length)
            return Trajectories(log, options, sources), log


def _read_sources(
    given: Sequence[Any], names: Sequence[str], options: ReadOptions, may_be_episodes: bool
) -> tuple[list[Log], list[Source]]:
    logs, sources = [], []
    for source, name in zip(given, names, strict=True):
        with naming(name):
            if isinstance(source, str | os.PathLike):
                path = minari.locate(Path(source).expanduser())
                with reading("it"):
                    log, format = _read_path(path, options)
                sources.append(Source(str(path.resolve()), format))
            else:
                log = tables.read_in_memory(source, options)
            if not log.bounded and may_be_episodes and not options.episode_length:
                note = "Nothing marks episodes, so each file is one. --episode-length cuts them."
                notes = (*log.notes, note)
                log = replace(log, bounded=True, episode_ids=[Path(name).stem], notes=notes)
            logs.append(prepare_log(log, options))
    return logs, sources


def _read_path(path: Path, options: ReadOptions) -> tuple[Log, str]:
    if not path.exists():
        raise InputError("no such file, folder or Minari dataset. Check the path.")
    if root := minari.find_root(path):
        return minari.read(root, options), minari.NAME
    if trials := atari_head.find_trials(path):
        return atari_head.read(path, trials), atari_head.NAME
    if path.is_dir():
        return _read_folder(path, options)
    if not path.is_file():
        raise InputError("this is a pipe or a device. Save it to a file first.")
    if unity.recognises(path):
        return unity.read(path, options), unity.NAME
    if godot.recognises(path):
        return godot.read(path), godot.NAME
    if not is_archive(path):
        return tables.read_file(path, options)
    with open_archive(path, options) as archive:
        if version := d3rlpy.version_of(archive):
            return d3rlpy.read(archive, version), f"d3rlpy {version}"
        # `flat` is the fallback, because its errors say which arrays are missing.
        reader = next((m for m in (robomimic, imitation) if m.recognises(archive)), flat)
        return reader.read(archive), reader.NAME


def _read_folder(folder: Path, options: ReadOptions) -> tuple[Log, str]:
    if lerobot.recognises(folder):
        return lerobot.read(folder, options), lerobot.NAME
    if imitation.recognises_folder(folder):
        return imitation.read_folder(folder), imitation.NAME
    files, notes = list_logs(folder, options.scores)
    if not any(test(files[0]) for test in (is_archive, unity.recognises, godot.recognises)):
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
        ids = [stem] if len(log.lengths) == 1 else [f"{stem}/{id_}" for id_ in log.episode_ids]
        logs[name] = replace(log, episode_ids=ids, bounded=True)
    log = join(list(logs.values()), list(logs), "file")
    return replace(log, notes=(*notes, *log.notes)), f"a folder of {format}"
