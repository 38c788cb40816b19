"""`unbraid compare`: measuring several runs in the same way."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from unbraid.api.evaluate import RolloutOptions, measure, stored_env
from unbraid.errors import InputError, naming
from unbraid.report.comparison import MARK, Comparison, Entry
from unbraid.storage.folder import require_new, write_files, write_new_file
from unbraid.storage.manifest import seed_folders
from unbraid.storage.results import Results
from unbraid.training.monitor import Monitor


def compare_runs(
    folders: Sequence[Path],
    options: RolloutOptions,
    labels: str | None,
    out: Path,
    monitor: Monitor,
) -> Comparison:
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the comparison is a web page, so --out must end in .html.")
    replaces = _is_comparison(out)
    if not replaces:
        require_new(out)
    runs = [Results.read(path) for folder in folders for path in seed_folders(folder) or [folder]]
    options = structs.replace(options, env=options.env or _shared_env(runs, monitor))
    entries = []
    for run in runs:
        with naming(run.path):
            metrics = measure(run, options, labels, None, monitor, use_stored_env=False)
        entries.append(Entry(run, metrics.as_json()))
    comparison = Comparison(entries)
    if replaces:
        write_files(out.parent, {out.name: comparison.page()})
    else:
        write_new_file(out, comparison.page())
    return comparison


def _shared_env(runs: Sequence[Results], monitor: Monitor) -> str | None:
    """Returns the environment that the runs were rolled out in, if there is exactly one."""
    envs = {env for run in runs if (env := stored_env(run, monitor))}
    if len(envs) > 1:
        monitor.note("The runs were rolled out in different environments. Name one with --env.")
    return envs.pop() if len(envs) == 1 else None


def _is_comparison(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return MARK.encode() in file.read(500)
    except OSError:
        return False
