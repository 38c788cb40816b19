"""Opening a run's own logs again."""

from pathlib import Path
from typing import Any

from msgspec import structs

from unbraid.data.image_states import encode_images
from unbraid.data.log import Log
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.io.readers import read_with_log
from unbraid.storage.results import Results


def own_data(run: Results, given: Any) -> Trajectories:
    """`given` is None, or the logs where they are now: as `Trajectories`, or what `read` takes."""
    if given is None and run.data is not None:
        return run.data
    if isinstance(given, Trajectories):
        return _checked(run, given)
    return own_log(run, given)[0]


def own_log(run: Results, given: Any) -> tuple[Trajectories, Log]:
    """Also in the user's own values, which only the sources have."""
    record, near = run.manifest.data, [run.path] if run.path else []
    if given is None:
        if not record.sources:
            raise InputError(
                "This needs the run's logs, which were not read from files. Give them with --data."
            )
        sources = [
            _found(source.path, near, "Say where it is with --data") for source in record.sources
        ]
    else:
        sources = listed(given)
        near += [Path(each).parent for each in sources if isinstance(each, str | Path)]
    options = record.options
    if options.scores:
        scores = _found(options.scores, near, "Put it beside the logs that --data names")
        options = structs.replace(options, scores=str(scores))
    data, log = read_with_log(sources, options, inherited=True)
    return _checked(run, data), log


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _found(recorded: str, near: list[Path], remedy: str) -> Path:
    for path in (Path(recorded), *(folder / Path(recorded).name for folder in near)):
        if path.exists():
            return path
    raise InputError(f"This needs {recorded}, which is no longer there. {remedy}.")


def _checked(run: Results, data: Trajectories) -> Trajectories:
    manifest = run.manifest
    if data.fingerprint != manifest.data.fingerprint:
        names = ", ".join(source.path for source in data.sources) or "These logs"
        raise InputError(
            f"{names}: not the logs that the run was fitted to, or changed since (the fingerprint "
            "differs). Name those with --data, in the same order. For new logs, use unbraid label."
        )
    if data.action_space != manifest.action_space:
        # The same values under other names, or taken for another kind.
        ours, theirs = manifest.action_space, data.action_space
        if (ours.kind, ours.output_sizes) != (theirs.kind, theirs.output_sizes):
            raise InputError(
                f"These logs' actions are read as {theirs.describe()}, and the run's are "
                f"{ours.describe()}. Name the files that the run was fitted to."
            )
    return encode_images(data.replace(groups=run.styles.groups), run.styles.clones[0].normaliser)
